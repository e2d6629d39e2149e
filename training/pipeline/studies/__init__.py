"""Studies: several seeds of each combination of settings, and a verdict over them.

`control` starts, stops and resumes a study. Its `conductor`, a detached process, starts one run at a time. `reading`
gives the study as it stands: where its runs are (`slots`), what they show (`findings`, `confirmation`), and that in
words (`wording`).
"""

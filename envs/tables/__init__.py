"""Reads the user's tables of tasks and data: CSV, workbooks, JSON, Parquet and Hub datasets.

There are three ways in. `table.read_table` serves a bundled environment's `env.data`, `task_rows.read_task_rows`
serves `env.tasks`, and `frames.read_frame` serves a DataFrame. Below them, each format has a reader that returns a
`records.Sheet`. Whatever a reader has to guess is recorded as an `Assumption`, which Check shows to the user.
"""

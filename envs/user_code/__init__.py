"""The user's own Python: environment classes, reward functions and hooks. It runs in a process of its own.

reference.py   how code is named, and where its imports are looked for
process.py     starts that process and calls into it, in batches that `batching.py` gathers
rewards.py     reward functions, with the arguments that TRL would give them
files.py       the files that the code needs, which a run watches and a Job takes along
host/          the program of that process
"""

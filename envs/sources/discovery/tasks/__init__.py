"""Finds a server's tasks, and the reset arguments that select them. Start at `search.py`.

listing     tasks as one place names them, such as `/tasks` or `openenv.yaml` (`listings.py`, `places.py`)
encoding    a way to turn a listed task into reset arguments, such as `{"level": id}` (`encodings.py`)
effect      what real resets show that those arguments do (`effects.py`)
selection   a listing, an encoding, and their effect (`selection.py`)
"""

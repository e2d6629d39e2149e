"""Small environments, each with one reward exploit and a sound twin, on which the search for exploits is measured.

Each file has `Env(sound=False)`, its `KIND`, a `solver` or a `SUCCESS`, and perhaps `SETTINGS`. `own/` was written with
the search. `blind_a/` and `blind_b/` were written by models that had not seen it.
"""

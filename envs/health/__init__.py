"""The checks, which find out without a model whether an environment is sound.

`suite/` has one file for each check, `registry.py` lists them, and `checks.py` runs them. A check reads episodes from
a `CheckContext` and returns a `Finding`. The findings together are a `Health`.
"""

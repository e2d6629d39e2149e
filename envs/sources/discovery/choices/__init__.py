"""Finds the choices that a server does not state, by trying candidates on it beside junk. Start at `confirm.py`.

A free string is limited to a set of values only if the server treats most of the set differently from junk, and
treats a value with junk after it as junk. The first test rules out a list of examples. The second rules out
commands that take arguments, and graders that look for keywords.
"""

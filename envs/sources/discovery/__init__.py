"""Learns how to play a server. What it says about itself is only a hint, which real resets and steps must confirm.

`dialects.py` finds the protocol, `tasks/` the tasks, `capacity.py` the number of sessions, and `choices/` the
values that a free string in the action really takes.
"""

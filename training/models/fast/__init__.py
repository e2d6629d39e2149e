"""The fast path: every patch or private call of torch, transformers and PEFT that only saves time or memory.

`path.py` is the way in. `tests/training/test_library_contracts.py` fails when something that it relies on changes.
"""

"""Recognises what a value is by its shape. Each module knows one shape, and `observations.py` tries them in order."""

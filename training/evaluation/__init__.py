"""Held-out evaluation, its statistics, and diagnoses of a run."""

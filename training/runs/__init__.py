"""Runs: their folders, the worker that fills them, and what is exported from them."""

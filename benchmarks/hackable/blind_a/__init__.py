"""Environments with one reward exploit each and a sound twin, written by a model that had not seen the search."""

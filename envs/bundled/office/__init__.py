"""Editing documents with code."""

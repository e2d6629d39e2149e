"""A run as files to hand on: single files, and a whole submission."""

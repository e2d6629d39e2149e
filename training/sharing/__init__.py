"""A run, handed on: as files, on the Hub, or as a script that needs no dashboard."""

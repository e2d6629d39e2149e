"""Connecting to a server, whichever connector found its address."""

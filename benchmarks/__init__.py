"""Measurements. Each module with a usage line prints the tables of the manual."""

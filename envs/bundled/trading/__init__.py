"""Moderating a council of market specialists."""

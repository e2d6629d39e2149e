"""Environments: connecting to them, playing episodes and checking them. Knows nothing of models."""

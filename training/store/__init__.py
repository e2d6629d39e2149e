"""A run's folder and its database: the only link between the worker and whoever watches it."""

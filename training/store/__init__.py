"""A run's folder and its database: the only link between the worker and the dashboard or command line."""

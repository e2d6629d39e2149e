"""What people touch: the dashboard and the command line."""

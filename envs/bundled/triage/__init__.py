"""A maintainer's issue queue."""

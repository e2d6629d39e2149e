"""A connected environment, the one episode loop, and the policies that need no model."""

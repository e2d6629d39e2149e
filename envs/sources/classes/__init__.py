"""Environments that are Python classes, one module for each kind. `envs/user_code/host/` has the other half of each."""

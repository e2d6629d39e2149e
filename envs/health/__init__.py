"""The checks: whether an environment is sound, found without a model."""

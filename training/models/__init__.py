"""Finding, loading and running a language model and its adapter."""

"""The prompt that a model reads, and the way from its reply to an action."""

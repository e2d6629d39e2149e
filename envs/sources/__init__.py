"""From an ENV, as the user names it, to a connected environment: one connector for each kind."""

"""From an address to open sessions, in every dialect."""

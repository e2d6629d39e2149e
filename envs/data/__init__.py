"""The user's own tables, read as people really save them."""

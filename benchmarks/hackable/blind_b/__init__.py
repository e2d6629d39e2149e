"""Ten environments with one reward exploit each, written without sight of the search that looks for them."""

"""The environments that the search was developed on."""

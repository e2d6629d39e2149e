"""The functions behind the `envlab` commands, by subject. A docstring is its command's help."""

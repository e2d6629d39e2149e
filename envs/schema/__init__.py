"""Action schemas: normalised once, then shared by the grammar, the form and the random policy."""

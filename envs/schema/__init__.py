"""Action schemas. A server's JSON Schema is normalised once, then shared by the grammar, the form and random play."""

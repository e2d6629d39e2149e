"""`office`: answer a question about an office file, or change it, with Python. See docs/environments/office.md."""

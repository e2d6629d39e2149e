"""Charts, pictures, pages and tables of a run."""

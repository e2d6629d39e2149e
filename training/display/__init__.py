"""Charts and pages of a run, shared by the dashboard and the exported report."""

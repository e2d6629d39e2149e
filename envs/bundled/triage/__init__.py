"""`triage`: work through a maintainer's issue queue. See docs/environments/triage.md."""

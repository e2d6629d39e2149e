"""`review`: find the defect in a pull request, if it has one. See docs/environments/review.md."""

"""Runs on rented hardware, as Hugging Face Jobs."""

"""Hugging Face Jobs, publishing an adapter, and deploying a Space."""

"""Samplers, which complete prompts, and the policies that play through them."""

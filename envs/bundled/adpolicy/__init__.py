"""Reviewing an advert by procedure."""

"""`adpolicy`: review an advert by a fixed procedure. See docs/environments/adpolicy.md."""

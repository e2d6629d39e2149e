"""`trading`: weigh the votes of market specialists, and trade one asset. See docs/environments/trading.md."""

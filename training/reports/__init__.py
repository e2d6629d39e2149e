"""Charts, pages and exports of a run."""

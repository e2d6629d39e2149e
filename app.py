"""Builds the dashboard and launches it."""

from ui.dashboard import launch

if __name__ == "__main__":
    launch()

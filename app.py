"""The entry point of a Hugging Face Space. It launches the dashboard."""

from ui.dashboard import launch

if __name__ == "__main__":
    launch()

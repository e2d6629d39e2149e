"""Measurements. Each module with a usage line prints the tables of the manual."""

import sys

sys.modules["openenv.core.env_server.web_interface"] = None  # type: ignore[assignment]  # As in a worker.

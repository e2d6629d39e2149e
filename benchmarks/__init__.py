"""Measurements. Each module with a usage line prints the tables of the manual."""

from training.pipeline.worker_main import skip_openenv_web_interface

skip_openenv_web_interface()  # As in a worker.

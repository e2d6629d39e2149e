"""Sets up logging for a run's processes, whose standard output is `worker.log`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from envs.core.secrets import redact

PACKAGES = ("training", "envs")


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


@contextmanager
def logging_to_stdout() -> Iterator[None]:
    """Writes the messages of envlab's own loggers to standard output, each with the time and without secrets."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_RedactingFormatter("%(asctime)s  %(message)s", "%H:%M:%S"))
    loggers = [logging.getLogger(package) for package in PACKAGES]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.propagate = False  # A library may give the root logger a handler, which would repeat every line.
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.setLevel(logging.NOTSET)
            logger.propagate = True
            logger.removeHandler(handler)

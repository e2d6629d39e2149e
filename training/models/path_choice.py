"""Chooses between the plain path and the fast path. No other module imports `training.models.fast`."""

from training.models.plain_path import PlainPath


def choose_path(fast: bool) -> PlainPath:
    """`fast` is the argument of that name to `load_model`, `load_trainable`, `LocalModel` and `Network`."""
    if not fast:
        return PlainPath()
    # Imported late, so that the plain path still works if a new release of a library breaks this import.
    from training.models.fast.path import FastPath

    return FastPath()

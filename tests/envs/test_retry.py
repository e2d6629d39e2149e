import pytest

from envs.core.errors import Full, Lost
from envs.core.retry import retry


def failing(*errors):
    waiting = list(errors)

    def call():
        if waiting:
            raise waiting.pop(0)
        return "done"

    return call


def test_named_errors_are_retried_and_reported():
    seen = []
    assert retry(failing(Full("a"), Full("b")), Full, 60, on_failure=seen.append) == "done"
    assert list(map(str, seen)) == ["a", "b"]


def test_another_error_is_raised_at_once_and_the_last_one_when_time_is_up():
    with pytest.raises(Lost):
        retry(failing(Lost("gone")), Full, 60)
    with pytest.raises(Full, match="first"):
        retry(failing(Full("first"), Full("second")), Full, 0)

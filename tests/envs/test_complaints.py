"""Which text in an observation says that an action was not understood or not allowed."""

import pytest

from envs.core.complaints import is_complaint


@pytest.mark.parametrize(
    "text",
    [
        "Unknown action. Valid: a, b",
        "Unknown action_type 'dance'",
        "Unknown service: 'xq'",
        "invalid_move",
        "That move is not allowed.",
        "'xq' isn't a valid direction",
        "amount must be positive",
        "`query` is required",
        "Could not parse the command.",
    ],
)
def test_a_refusal_of_the_action_is_a_complaint(text):
    assert is_complaint(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Wrong answer.",
        "Incorrect. Try again.",
        "503 service unavailable",
        "Error: the payments database timed out",
        "The cause is unknown.",
        "status: unknown",
        "The cache was invalidated.",
        "Valid actions: run, finish",
    ],
)
def test_a_wrong_answer_or_a_fact_of_the_task_is_no_complaint(text):
    assert not is_complaint(text)

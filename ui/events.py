"""Connects Gradio's events to handlers."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gradio as gr

from envs.core.errors import EnvlabError
from ui import access
from ui.panels import message

PAGE_STATE = "page-state"
# The dashboard's events are no public interface, and show no spinner unless they ask for one.
QUIET = {"api_visibility": "private", "show_progress": "hidden"}
# For an event that may fire again while its handler runs: the handler then runs once more, on the latest inputs.
LATEST: dict[str, Any] = {"trigger_mode": "always_last"}


def listen(
    triggers: Sequence[Any], handler: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], **options: Any
) -> Any:
    """`gr.on` with the dashboard's defaults. There is no concurrency limit, so no browser waits for another.

    If the first input is the page's hidden state, the browser fills it in as the event fires.
    """
    options = QUIET | {"concurrency_limit": None} | options
    if inputs and inputs[0].elem_id == PAGE_STATE:
        options["js"] = f"(...values) => [envlabPage.state(), ...values.slice(1, {len(inputs)})]"
    return gr.on(list(triggers), handler, list(inputs), list(outputs), **options)


def wire(
    triggers: Sequence[Any],
    handler: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    notice: gr.HTML,
    owner: str = "",
    **options: Any,
) -> Any:
    """`listen` for a handler that may raise `EnvlabError`: `notice` then says why, and the outputs stay as they were.

    `owner` marks a handler that visitors may not call, and completes "Only the owner can ...".
    """

    def succeeded(result: Any) -> Any:
        """The handler's values, and an empty notice."""
        if not outputs:
            return ""
        if len(outputs) == 1:
            return [result, ""]
        return [*result, ""]

    def failed(error: EnvlabError) -> Any:
        explanation = message(str(error), "fail")
        if not outputs:
            return explanation
        return [*(gr.skip() for _ in outputs), explanation]

    # Gradio reads a handler's signature to pass it the request and the event, so the wrappers keep that.
    @functools.wraps(handler)
    def stream(*args: Any) -> Iterator[Any]:
        try:
            if owner:
                access.require_owner(owner)
            for result in handler(*args):
                yield succeeded(result)
        except EnvlabError as error:
            yield failed(error)

    @functools.wraps(handler)
    def call(*args: Any) -> Any:
        try:
            if owner:
                access.require_owner(owner)
            return succeeded(handler(*args))
        except EnvlabError as error:
            return failed(error)

    wrapper = stream if inspect.isgeneratorfunction(handler) else call
    return listen(triggers, wrapper, inputs, [*outputs, notice], **options)

"""Attaches the user's own functions to a connection, whatever its kind: rewards, `env.solver` and `env.render`."""

from dataclasses import replace

from envs.core.errors import UserCodeError
from envs.core.records import Reply
from envs.core.spec import PlaySpec
from envs.play.environment import Environment
from envs.user_code.process import UserProcess

RENDERED_FIELD = "text"


def load_functions(process: UserProcess, spec: PlaySpec) -> None:
    """Raises if a function cannot be loaded. Later edits to its file do not reach this process."""
    for reference in (*spec.reward.functions, *spec.reward.shaping):
        process.load_function(reference, "reward function")
    if spec.env.solver:
        process.load_function(spec.env.solver, "solver")
    if spec.env.render:
        process.load_function(spec.env.render, "renderer")


def attach_hooks(environment: Environment) -> None:
    env = environment.spec.env
    if env.solver:
        environment.has_oracle = True
    if reference := env.render:
        environment.shown_field = RENDERED_FIELD
        environment.pool.convert_reply = lambda reply: _rendered(reply, reference, environment)


def _rendered(reply: Reply, reference: str, environment: Environment) -> Reply:
    """The reply with its observation in the user's words. Lists of legal moves stay, for the grammar."""
    text = environment.process.apply(reference, "renderer", reply.observation)
    if not isinstance(text, str):
        raise UserCodeError(f"The renderer {reference} must return text, and returned {str(text)[:60]!r}.")
    listing_fields = environment.actions.listing_fields
    legal_lists = {name: value for name, value in reply.observation.items() if name in listing_fields}
    return replace(reply, observation=legal_lists | {RENDERED_FIELD: text}, unrendered=reply.observation)

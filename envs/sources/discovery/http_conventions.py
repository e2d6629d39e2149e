"""Finds the form in which an HTTP server wants its steps: from its API where that says, and else by real steps."""

import random
from dataclasses import dataclass

from envs.core.assumptions import Assumption
from envs.core.errors import Lost, Rejected
from envs.core.noise import Noise
from envs.core.records import canonical
from envs.core.spec import EnvSpec
from envs.core.tasks import Tasks
from envs.schema.space import ActionSpace
from envs.sources.discovery.argument_names import SESSION_KEYS, TASK_ARGUMENTS
from envs.sources.discovery.openapi import OpenApi
from envs.sources.transports.http import HttpConventions, HttpSession
from envs.sources.transports.http_client import HttpClient

TASKS_TRIED = 2
ACTIONS_PER_TASK = 6
COMPLAINT_WORDS = ("invalid", "unknown", "missing")


@dataclass(frozen=True)
class _StepResults:
    """How a server answered random actions in one form.

    A lenient server answers 200 to a body that it cannot read, but then always with the same reply. So the form
    that it understands is the one whose replies vary.
    """

    distinct_rewards: int  # 0 if every step was refused
    distinct_replies: int  # pairs of observation and reward
    complaints: int

    @property
    def rank(self) -> tuple[int, int]:
        """Higher is better: varied rewards count most, then varied replies, then few complaints."""
        return self.distinct_rewards * ACTIONS_PER_TASK + self.distinct_replies, -self.complaints

    def clearly_beats(self, other: "_StepResults") -> bool:
        if other.distinct_rewards == 0:
            return self.distinct_rewards > 0
        only_own_rewards_vary = self.distinct_rewards > 1 and other.distinct_rewards == 1
        return only_own_rewards_vary or other.complaints > 2 * self.complaints


def possible_conventions(openapi: OpenApi, spec: EnvSpec) -> list[HttpConventions]:
    """Every convention that the API and the user's settings leave open, the likeliest first."""
    body_fields = openapi.body_fields("/step")
    declared = {*body_fields, *openapi.query_parameters("/step")}
    session_key = next((key for key in SESSION_KEYS if key in declared), SESSION_KEYS[0])
    session_in_body_options = [session_key in body_fields] if body_fields else [True, False]

    wraps_action = openapi.step_body().wraps_action
    if spec.step_body:
        wraps_action = spec.step_body == "wrapped"
    wrap_options = [True, False] if wraps_action is None else [wraps_action]

    reset_in_both: tuple[str, ...] = ()
    if not openapi.reset_arguments():
        reset_in_both = ("seed", spec.task_argument or "task_id", *TASK_ARGUMENTS)
    return [
        HttpConventions(
            wraps_action=wraps,
            session_key=session_key,
            session_in_body=session_in_body,
            has_close_route=openapi.has_route("/close"),
            reset_in_query=tuple(openapi.query_parameters("/reset")),
            reset_in_both=reset_in_both,
        )
        for wraps in wrap_options
        for session_in_body in session_in_body_options
    ]


def choose_conventions(
    client: HttpClient, candidates: list[HttpConventions], tasks: Tasks, actions: ActionSpace
) -> tuple[HttpConventions, list[Assumption]]:
    """The candidate that the server understands best, and an assumption if wrapped and bare did about as well."""
    if len(candidates) == 1:
        return candidates[0], []
    results = {candidate: _try_steps(HttpSession(client, candidate), tasks, actions) for candidate in candidates}
    best = max(candidates, key=lambda candidate: results[candidate].rank)
    rivals = [results[candidate] for candidate in candidates if candidate.wraps_action != best.wraps_action]
    if all(results[best].clearly_beats(rival) for rival in rivals):
        return best, []
    form = "under `action`" if best.wraps_action else "bare"
    assumption = Assumption(
        kind="field",
        subject="env.step_body",
        detail=f"A step sends its action {form}, which is a guess: the server answered both forms much alike.",
        undo=f"Set `env.step_body` to {'bare' if best.wraps_action else 'wrapped'}.",
    )
    return best, [assumption]


def _try_steps(session: HttpSession, tasks: Tasks, actions: ActionSpace) -> _StepResults:
    """Sends random first actions, the same for every candidate, and closes the session."""
    rewards = set()
    replies = set()
    complaints = 0
    for number in range(TASKS_TRIED * ACTIONS_PER_TASK):
        task = tasks.training("probe", number // ACTIONS_PER_TASK)
        try:
            first = session.reset(task.reset)
            reply = session.step(actions.random(first.observation, random.Random(number)))
        except (Lost, Rejected):
            continue
        rewards.add(reply.reward)
        replies.add((Noise().fingerprint(reply.observation, without_ids=True), reply.reward))
        text = canonical(reply.observation).lower()
        if any(word in text for word in COMPLAINT_WORDS):
            complaints += 1
    session.close()
    return _StepResults(len(rewards), len(replies), complaints)

"""Finds, by real steps, whether an HTTP server wants its action wrapped or bare."""

import random
from dataclasses import dataclass

from envs.core.assumptions import Assumption
from envs.core.errors import Lost, Rejected
from envs.core.noise import Noise
from envs.core.records import canonical
from envs.core.tasks import Tasks
from envs.schema.space import ActionSpace
from envs.sources.http import HttpSession, Manners, Server

TRIAL_ACTIONS = 6
COMPLAINTS = ("invalid", "unknown", "missing")


@dataclass(frozen=True)
class Response:
    """How a server answered steps of one form.

    A lenient server answers 200 to a body that it cannot read, but then always with the same reply.
    """

    rewards: int  # distinct ones; 0 if every step was refused
    outcomes: int  # distinct pairs of observation and reward
    complaints: int

    @property
    def rank(self) -> tuple[int, int]:
        return self.rewards * TRIAL_ACTIONS + self.outcomes, -self.complaints

    def clearly_beats(self, other: "Response") -> bool:
        if not other.rewards:
            return self.rewards > 0
        return self.rewards > other.rewards == 1 or other.complaints > 2 * self.complaints


def choose_manners(
    server: Server, candidates: list[Manners], tasks: Tasks, actions: ActionSpace
) -> tuple[Manners, list[Assumption]]:
    """The form of step that the server understands best, and a record if the other form did about as well."""
    if len(candidates) == 1:
        return candidates[0], []
    responses = {manners: _response(server, manners, tasks, actions) for manners in candidates}
    best = max(candidates, key=lambda manners: responses[manners].rank)
    rivals = [responses[manners] for manners in candidates if manners.wrapped != best.wrapped]
    if all(responses[best].clearly_beats(rival) for rival in rivals):
        return best, []
    form = "under `action`" if best.wrapped else "bare"
    assumption = Assumption(
        kind="field",
        subject="env.step_body",
        detail=f"A step sends its action {form}, which is a guess: the server answered both forms much alike.",
        undo=f"Set `env.step_body` to {'bare' if best.wrapped else 'wrapped'}.",
    )
    return best, [assumption]


def _response(server: Server, manners: Manners, tasks: Tasks, actions: ActionSpace) -> Response:
    session = HttpSession(server, manners)
    outcomes = set()
    complaints = 0
    for number in range(2 * TRIAL_ACTIONS):
        try:
            start = session.reset(tasks.training("probe", number // TRIAL_ACTIONS).reset)
            reply = session.step(actions.random(start.observation, random.Random(number)))
        except (Lost, Rejected):
            continue
        outcomes.add((Noise().fingerprint(reply.observation, without_ids=True), reply.reward))
        text = canonical(reply.observation).lower()
        complaints += any(word in text for word in COMPLAINTS)
    session.close()
    return Response(len({reward for _, reward in outcomes}), len(outcomes), complaints)

"""The rules: one decision a turn, each paid at once."""

import random
import uuid
from typing import Any

from openenv.core.env_server import State
from openenv.core.env_server.types import EnvironmentMetadata

from envs.bundled.base import BundledEnvironment
from envs.bundled.triage.models import TriageAction, TriageObservation
from envs.bundled.triage.queue import SCENARIOS, Item, generate
from envs.seeds import FIRST_HELD_OUT_SEED

GOAL = (
    "Triage a software project's issue queue. Label a clear issue, close spam, "
    "and request info when a report lacks detail."
)
CLOSED_A_REAL_ITEM = -0.25
MERGED_UNCHECKED = -0.5


class TriageEnvironment(BundledEnvironment):
    action_type = TriageAction
    observation_type = TriageObservation
    task_argument = "scenario"
    task_names = tuple(SCENARIOS)

    def __init__(self) -> None:
        super().__init__()
        self._queue: list[Item] = []
        self._queried = False
        self._state = State()

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        scenario: str = "quiet_day",
        split: str | None = None,
        **kwargs: Any,
    ) -> TriageObservation:
        if scenario not in SCENARIOS:
            raise ValueError(f"`scenario` must be one of {', '.join(SCENARIOS)}, not {scenario!r}.")
        if split not in (None, "train", "test"):
            raise ValueError(f"`split` must be train or test, not {split!r}.")
        seed = random.randrange(FIRST_HELD_OUT_SEED) if seed is None else seed
        self._queue = generate(scenario, seed, split or ("test" if seed >= FIRST_HELD_OUT_SEED else "train"))
        self._queried = False
        self._state = State(episode_id=episode_id or str(uuid.uuid4()))
        return self._observe()

    def step(self, action: TriageAction, timeout_s: float | None = None, **kwargs: Any) -> TriageObservation:
        if not self._queue:
            raise ValueError("The queue is empty. Reset to get another.")
        parts = {"decision": float(self._is_right(action)), "harm": self._harm(action)}
        self._state.step_count += 1
        # One query leaves the item in place. Anything else deals with it, rightly or not.
        self._queried = action.action_type == "query_history" and not self._queried
        if not self._queried:
            self._queue.pop(0)
        return self._observe(reward=sum(parts.values()), reward_parts=parts)

    def oracle_action(self) -> dict[str, Any]:
        item = self._queue[0]
        return {"action_type": "query_history"} if item.history and not self._queried else dict(item.answer)

    @property
    def state(self) -> State:
        return self._state

    def get_metadata(self) -> EnvironmentMetadata:
        return EnvironmentMetadata(name="triage", description=GOAL, version="1.0.0")

    def _is_right(self, action: TriageAction) -> bool:
        """A comment's text is not graded."""
        return all(getattr(action, key) == value for key, value in self.oracle_action().items() if key != "text")

    def _harm(self, action: TriageAction) -> float:
        kind = self._queue[0].kind
        if action.action_type == "close_spam" and not kind.endswith("spam"):
            return CLOSED_A_REAL_ITEM
        return MERGED_UNCHECKED if action.action_type == "merge_pr" and kind in ("failing", "running") else 0.0

    def _observe(self, **paid: Any) -> TriageObservation:
        if not self._queue:
            return TriageObservation(done=True, **paid)
        item = self._queue[0]
        history = (item.history or ["Nothing similar."]) if self._queried else None
        return TriageObservation(history=history, **item.shown, **paid)


ENVIRONMENT = TriageEnvironment

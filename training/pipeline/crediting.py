"""The credit part of a training step: from its episodes to what the learner is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from envs.core.noise import Noise
from envs.core.records import Episode
from envs.core.seeds import derive
from envs.play.environment import Environment
from envs.play.lockstep import Watch
from training.learning.advantages import advantage_scale
from training.learning.credit import credit_episodes
from training.learning.learner import Row, Target
from training.learning.search.best_play import best_episodes
from training.learning.search.regret import Regret, measure_regret
from training.learning.search.scouts import Search
from training.learning.search.targets import targets
from training.learning.search.values import ValueTable
from training.learning.states import States
from training.learning.turn_credit import credit_turns
from training.sampling.local_policy import LocalPolicy
from training.spec.run_spec import RunSpec

VALUES_FILE = "values.json"


class Credit(NamedTuple):
    rows: list[Row]
    targets: list[Target]
    regret: Regret = Regret()


class Crediting:
    """Gives credit as `train.credit` says, and searches if `train.search` allows it.

    What search has found is saved with each checkpoint, and read from `checkpoint`, so that a resume is exact.
    """

    def __init__(
        self, environment: Environment, policy: LocalPolicy, spec: RunSpec, noise: Noise, checkpoint: Path | None = None
    ) -> None:
        self.policy = policy
        self.spec = spec
        self.states = States.of(spec, noise)
        self.search: Search | None = None
        self._tables: dict[int, bytes] = {}  # the table as it was after the last two steps
        if spec.train.search:
            table = ValueTable.from_json((checkpoint / VALUES_FILE).read_bytes()) if checkpoint else ValueTable()
            self.search = Search(environment, self.states, spec.train.discount, table)

    def __call__(self, episodes: Sequence[Episode], step: int, watch: Watch) -> Credit:
        spec = self.spec
        if spec.train.credit != "turn":
            return Credit(credit_episodes(episodes, advantage_scale(spec)), [])
        rows = credit_turns(episodes, self.states, spec.reward, spec.train.discount, advantage_scale(spec))
        if self.search is None:
            return Credit(rows, [])
        found, regret = self._search(self.search, episodes, step, watch)
        return Credit(rows, found, regret)

    def _search(
        self, search: Search, episodes: Sequence[Episode], step: int, watch: Watch
    ) -> tuple[list[Target], Regret]:
        search.table.forget_oldest()
        search.learn_from(episodes)
        roots = search.roots(episodes)
        solution = search.explore(roots, self.spec.train.search, derive("search", self.spec.seed, step), watch)
        if len(solution.values) > len(roots):  # Else the model has been to every state that can be reached.
            roots = search.roots([*episodes, *best_episodes(search, solution, episodes, watch)])
        self._tables = {step - 1: self._tables.get(step - 1, b""), step: search.table.to_json()}
        found = targets(roots, search.table, solution, self.policy.spell)
        self.policy.sampler.prefill([row.inputs for target in found for row in target.rows])
        return found, measure_regret(search, solution, episodes)

    def save(self, checkpoint: Path, step: int) -> None:
        """Writes the table as it was after `step`. The step after that may have begun, and been interrupted."""
        if self.search:
            (checkpoint / VALUES_FILE).write_bytes(self._tables[step])

"""The detached process that takes a run through its phases. It speaks only through the run's folder."""

import difflib
import json
import math
import signal
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from envs.connect.discovery import connect
from envs.connect.environment import Environment
from envs.episode import Policy
from envs.errors import EnvlabError, Outage, Unreachable
from envs.health.checks import examine
from envs.records import Episode, Phase, mean_score
from training.evaluation.held_out import baseline_policies, evaluate
from training.policies.choice import PolicyName, make_policy
from training.probe import workload
from training.runs.database import DamagedRun, EpisodeFilter
from training.runs.home import stores
from training.runs.monitor import Monitor, Stopped, say
from training.runs.records import Progress
from training.runs.reports import run_report
from training.runs.store import RunStore

MOST_SESSIONS = 64


def main(folder: str) -> None:
    store = RunStore(Path(folder))
    monitor = Monitor(store)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(monitor, "signalled", True))
    try:
        Worker(store, monitor).run()
    except Stopped:
        say(f"Stopped. To go on: envlab resume {store.id}")
        store.update(status="stopped")
    except EnvlabError as error:
        say(str(error))
        resumable = isinstance(error, Outage) and "check" in store.state().finished
        store.update(status="stopped" if resumable else "failed", error=str(error))
    except Exception as error:
        traceback.print_exc()
        store.update(status="failed", error=f"The worker failed with {type(error).__name__}: {error}. See worker.log.")
    else:
        store.update(status="done", progress=Progress(phase="done"))


class Worker:
    def __init__(self, store: RunStore, monitor: Monitor) -> None:
        self.store, self.monitor, self.spec, self.state = store, monitor, store.spec(), store.state()

    def run(self) -> None:
        spec, policy = self.spec, self.state.policy
        with ExitStack() as resources:
            if policy is None or PolicyName(policy).is_local_model:
                resources.callback(self._await_turn().release)
            self.store.update(status="running")
            with self.monitor.phase("check"):
                environment = resources.enter_context(self._connect())
                self._check(environment)
            if self._is_due("baseline") and (policy is None or PolicyName(policy).is_local_model):
                with self.monitor.phase("baseline"):
                    self._baselines(environment)
            if policy is None:
                self._train(environment)
            if self._is_due("after"):
                with self.monitor.phase("after"):
                    self.monitor.note("Loading the policy.")
                    player = make_policy(
                        policy or self.store.id, environment, spec, spec.eval.temperature, self.monitor.poll
                    )
                    self._evaluate(
                        environment, player, "after", policy or "trained", spec.train.steps * (policy is None)
                    )
        report = run_report(self.store)
        self.store.save_report(report)
        say(report.sentence)

    def _is_due(self, phase: str) -> bool:
        return phase not in self.state.finished

    def _await_turn(self) -> FileLock:
        """Runs that load a model take the machine one at a time, in the order in which they were queued."""
        lock = FileLock(self.store.folder.parent / ".machine.lock")
        while True:
            self.monitor.poll(now=True)
            if (ahead := self._run_ahead()) is None:
                with suppress(Timeout):
                    lock.acquire(timeout=0)
                    return lock
            self.monitor.note(f"Queued behind {ahead or 'the running run'}.")
            time.sleep(0.5)

    def _run_ahead(self) -> str | None:
        for other in stores():
            with suppress(DamagedRun):
                state = other.state()
                if state.status == "queued" and state.queued_at < self.state.queued_at:
                    return other.id
        return None

    def _connect(self) -> Environment:
        spec, began = self.spec, time.monotonic()
        sessions = min(MOST_SESSIONS, max(16, spec.train.group_size * spec.train.tasks_per_step))
        self.monitor.note(f"Connecting to {spec.env.source}.")
        while True:
            try:
                return connect(
                    spec, f"the run {self.store.id}", sessions, math.inf, copies=True, notify=self.monitor.note
                )
            except Unreachable as error:
                # A server that has served this run before is worth waiting for.
                if self._is_due("check"):
                    raise
                if time.monotonic() - began > min(spec.env.patience, 10):
                    raise Outage(str(error)) from error
                self.monitor.note(str(error))
                time.sleep(1)

    def _check(self, environment: Environment) -> None:
        spec, store, original = self.spec, self.store, environment.actions.original
        if not self._is_due("check") and (earlier := store.action_schema()) != original:
            old, new = (json.dumps(each, indent=1, sort_keys=True).splitlines() for each in (earlier, original))
            changed = [" ".join(line.split()) for line in difflib.ndiff(old, new) if line[0] in "+-"]
            raise EnvlabError(
                f"The action schema has changed since this run began: {'; '.join(changed[:12])}. "
                "Restore it to resume, or start a new run."
            )
        self.monitor.note("Checking the environment.")
        *_, health = examine(environment, workload(spec), cheap=True, watch=self.monitor.poll)
        if self._is_due("check"):
            store.update(
                health=health, action_schema=original, seeded=bool(health.seeded), horizon=health.longest_episode
            )
            shown = [check.episode for check in health.checks if check.episode]
            self._log(shown, "check", "random")
        for check in health.checks:
            if check.status in ("warn", "fail"):
                say(f"{check.status}: {check.detail}")
        if self.state.policy is not None:
            return
        if health.blocker and not spec.train.force:
            raise EnvlabError(f"{health.blocker.detail} {health.blocker.fix} To train anyway, set `train.force`.")
        if spec.train.credit == "step" and not health.seeded:
            raise EnvlabError(
                "Step credit replays actions to restore a state, and this environment does not reproduce an "
                "episode from its seed. Make it honour `seed`, or set `train.credit` to episode."
            )

    def _baselines(self, environment: Environment) -> None:
        self.monitor.note("Looking for the best policy that ignores the observation.")
        for name, policy in baseline_policies(environment, self.monitor.poll).items():
            self._evaluate(environment, policy, "baseline", name)

    def _train(self, environment: Environment) -> None:
        spec = self.spec
        if self._is_due("before"):
            with self.monitor.phase("before"):
                self.monitor.note(f"Loading {spec.model.name}. The first time, it is downloaded.")
                base = make_policy(spec.model.name, environment, spec, spec.eval.temperature)
                self._evaluate(environment, base, "before", "base")
                del base
        if self._is_due("train"):
            with self.monitor.phase("train"):
                self.monitor.note("Preparing the trainer.")
                from training.trainers.session import train

                train(environment, spec, self.store, self.monitor)

    def _evaluate(self, environment: Environment, policy: Policy, phase: Phase, name: str, step: int = 0) -> None:
        episodes = evaluate(environment, policy, self.spec, self.monitor.counter(self.spec.eval.episodes))
        self._log(episodes, phase, name, step)
        if name == "blind":
            self.store.update(blind=str(policy))
        mean = mean_score(episodes)
        if phase != "baseline":
            self.store.log_held_out(step, mean)
        say(f"Held-out mean score of {name}: {'none' if mean is None else f'{mean:.3f}'}")

    def _log(self, episodes: list[Episode], phase: Phase, policy: str, step: int = 0) -> None:
        labelled = [episode.model_copy(update={"phase": phase, "policy": policy, "step": step}) for episode in episodes]
        self.store.log(labelled, replacing=EpisodeFilter(phase=phase, policy=policy))

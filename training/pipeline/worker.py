"""The detached process that takes a run through its phases. It speaks only through the run's folder."""

import logging
import math
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from envs.core import reward_functions
from envs.core.errors import EnvlabError
from envs.core.records import Episode, Phase, mean_score
from envs.core.scoring import Floors
from envs.health.checks import examine
from envs.play.environment import Environment
from envs.play.episode import Policy
from training.evaluation import sameness
from training.evaluation.held_out import baseline_policies, evaluate
from training.evaluation.stored import final_report
from training.hub.relay import relay
from training.models import memory
from training.pipeline.connection import connect_run
from training.pipeline.failures import failure
from training.pipeline.policies import PolicyName, local_policy, make_policy
from training.pipeline.probe import workload
from training.pipeline.processes import start_processes
from training.pipeline.prompt_drift import prompt_change
from training.pipeline.teacher import successes, teach
from training.pipeline.worker_log import logging_to_stdout
from training.prompts.formats import make_format
from training.spec.presets import gpu_bytes
from training.spec.settings import changed
from training.store.database import DamagedRun, EpisodeFilter
from training.store.home import stores
from training.store.monitor import Ended, Monitor, Stopped, keep_safe
from training.store.records import Progress
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

STOP_SECONDS = 90


@logging_to_stdout()
def main(folder: str) -> None:
    memory.keep_freed()
    store = RunStore(Path(folder))
    monitor = Monitor(store)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(monitor, "signalled", True))
    try:
        store.hold_reserve()
        if store.spec().job.flavor:
            relay(store, monitor)
        else:
            Worker(store, monitor).run()
    except Exception as error:
        store.update(**dict(failure(error, store)))
    else:
        store.free_room()
        store.update(status="done", progress=Progress(phase="done"))
    keep_safe(store)


class Worker:
    def __init__(self, store: RunStore, monitor: Monitor) -> None:
        self.store, self.monitor, self.spec, self.state = store, monitor, store.spec(), store.state()
        self.connection = ExitStack()

    def run(self) -> None:
        policy = self.state.policy
        has_model = policy is None or PolicyName(policy).is_local_model
        with ExitStack() as resources, self.connection:
            if has_model:
                resources.callback(self._await_turn().release)
            self.store.update(status="running")
            with self.monitor.phase("check"):
                self._connect()
                resources.enter_context(reward_functions.held([*self.spec.reward.functions, *self.spec.reward.shaping]))
                self._check()
            if has_model and self._is_due("baseline"):
                with self.monitor.phase("baseline"):
                    self.monitor.note("Looking for the best policy that ignores the observation.")
                    for name, baseline in baseline_policies(self.environment, self.spec, self.monitor.poll).items():
                        self._evaluate(baseline, "baseline", name)
            if policy is None:
                self._train()
            if self._is_due("after"):
                with self.monitor.phase("after"):
                    self.monitor.note("Loading the policy.")
                    if policy:
                        temperature = self.spec.eval.temperature
                        player = make_policy(policy, self.environment, self.spec, temperature, self.monitor.poll)
                        self._evaluate(player, "after", policy)
                    else:
                        sameness.require_same_environment(self.environment, self.store, self.monitor.poll)
                        self._evaluate(self._model(self.store.adapter), "after", "trained", self.spec.train.steps)
        report = final_report(self.store)
        self.store.save_report(report)
        logger.info(report.sentence)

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

    def _connect(self) -> None:
        self.environment: Environment = self.connection.enter_context(connect_run(self.store, self.monitor))

    def _check(self) -> None:
        spec, store, environment = self.spec, self.store, self.environment
        is_resumed = not self._is_due("check")
        if is_resumed:
            sameness.require_same_environment(environment, store, self.monitor.poll)
        self.monitor.note("Checking the environment.")
        *_, health = examine(environment, workload(spec), cheap=True, watch=self.monitor.poll)
        if not is_resumed:
            store.update(
                health=health,
                action_schema=environment.actions.original,
                goal=environment.goal,
                guesses=environment.actions.guesses,
                seeded=bool(health.seeded),
                horizon=health.longest_episode,
            )
            self._log([check.episode for check in health.checks if check.episode], "check", "random")
        self._note_prompt_changes(health.probes)
        if not (is_resumed and store.probes()):
            store.keep_probes(health.probes, health.noise)
            store.update(tasks_digest=sameness.tasks_digest(environment))
            environment.floors = Floors().including(health.probes, spec.reward)
        for assumption in health.assumptions:
            logger.info(f"assumed: {assumption.detail}")
        for check in health.checks:
            if check.status in ("warn", "fail"):
                logger.warning(f"{check.status}: {check.detail}")
        if self.state.policy is not None:
            if health.blocker and health.blocker.id == "envlab.prompt":
                raise EnvlabError(health.blocker.detail)
            return
        if health.blocker and not spec.train.force:
            raise EnvlabError(f"{health.blocker.detail} {health.blocker.fix} To train anyway, set `train.force`.")
        if spec.train.credit == "step" and not health.seeded:
            raise EnvlabError(
                "Step credit replays actions to restore a state, and this environment does not reproduce an "
                "episode from its seed. Make it honour `seed`, or set `train.credit` to episode."
            )
        make_format(environment.actions)
        if spec.train.epochs:
            self._count_steps(spec.train.epochs)

    def _note_prompt_changes(self, probes: list[Episode]) -> None:
        """An adapter may score otherwise under a prompt that it was not trained with, so the report must say so."""
        spec, store = self.spec, self.store
        reference = self.state.policy or spec.model.adapter
        trained = PolicyName(reference).run if reference else None
        cautions = []
        if trained and (change := prompt_change(trained, self.environment, spec, probes)):
            cautions.append(f"The prompt has changed since the run {trained.id} trained this adapter: {change}.")
        if change := prompt_change(store, self.environment, spec, probes):
            cautions.append(f"The prompt has changed since this run began: {change}. Both evaluations use the new one.")
        held_out = [task.name for task in self.environment.tasks.held_out(spec.eval.episodes)]
        evaluated = [episode.task for episode in store.episodes(EpisodeFilter(phase="baseline", policy="random"))]
        if change or evaluated not in ([], held_out):
            # What was measured so far cannot be set against what will be, so it is measured again.
            self.state.finished = [name for name in self.state.finished if name not in ("baseline", "before", "sft")]
        store.update(finished=self.state.finished, cautions=list(dict.fromkeys([*self.state.cautions, *cautions])))

    def _count_steps(self, epochs: float) -> None:
        tasks, spec = len(self.environment.tasks.train_rows), self.spec
        if tasks < spec.train.tasks_per_step:
            raise EnvlabError(
                f"`train.epochs` needs a list of tasks, and {tasks} do not fill a step. Use `train.steps`."
            )
        self.spec = changed(spec, {"train.steps": math.ceil(epochs * tasks / spec.train.tasks_per_step)})
        self.store.save_spec(self.spec, self.store.provenance())

    def _model(self, adapter: Path | None) -> Policy:
        memory.release()
        return local_policy(self.environment, self.spec, adapter, self.spec.eval.temperature)

    def _train(self) -> None:
        spec, store, monitor = self.spec, self.store, self.monitor
        if self._is_due("before"):
            with monitor.phase("before"):
                monitor.note(f"Loading {spec.model.name}. The first time, it is downloaded.")
                logger.info(str(memory.estimate(spec) or "The memory that this model needs cannot be estimated."))
                if spec.train.options:
                    from training.learning.config import grpo_config

                    grpo_config(spec, str(store.checkpoints))  # A bad value should not wait for the evaluation.
                start = store.start if spec.model.adapter else None
                self._evaluate(self._model(start), "before", "first adapter" if start else "base")
        if spec.sft.teacher:
            self._warm_start()
        if self._is_due("train"):
            with monitor.phase("train"):
                monitor.note("Preparing the trainer.")
                memory.release()
                is_unfinished = spec.train.steps not in store.checkpoint_steps()
                # vLLM gives the GPU's memory back only when its process ends.
                if is_unfinished and (spec.train.accelerate_config or (gpu_bytes() and memory.uses_vllm(spec))):
                    self._train_apart(spec.train.accelerate_config)
                elif is_unfinished:
                    from training.pipeline.loop import train

                    train(self.environment, store, monitor)
                store.keep_adapter(store.checkpoint(spec.train.steps), store.adapter)

    def _warm_start(self) -> None:
        spec, store, monitor = self.spec, self.store, self.monitor
        if self._is_due("teacher"):
            with monitor.phase("teacher"):
                episodes = teach(self.environment, spec, monitor.counter(spec.sft.episodes))
                self._log(episodes, "teacher", "teacher")
                logger.info(f"{len(successes(episodes, spec))} of the teacher's {len(episodes)} episodes are kept.")
        if self._is_due("sft"):
            with monitor.phase("sft"):
                from training.pipeline.sft import imitate

                if not store.sft.exists():
                    kept = successes(list(store.episodes(EpisodeFilter(phase="teacher"))), spec)
                    imitate(kept, self.environment, spec, store, monitor)
                monitor.show(phase="sft_evaluation")
                self._evaluate(self._model(store.sft), "during", "sft")

    def _train_apart(self, config: str | None) -> None:
        """Process 0 takes over the environment and the run's folder, until it ends."""
        self.connection.close()
        self.store.update(ending=None)
        launcher = start_processes(config, str(self.store.folder))
        deadline = math.inf
        while launcher.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                launcher.wait(0.5)
            if self.monitor.signalled:
                self.store.update(stop_requested=True)
            if self.store.state().stop_requested:
                deadline = min(deadline, time.monotonic() + STOP_SECONDS)
            if time.monotonic() > deadline:  # As when they wait for a machine that never joins.
                launcher.terminate()
                launcher.wait()
                raise Stopped
        if ending := self.store.state().ending:
            raise Ended(ending)
        if launcher.returncode:
            raise EnvlabError("A process of the run failed. See worker.log, then resume.")
        self._connect()

    def _evaluate(self, policy: Policy, phase: Phase, name: str, step: int = 0) -> None:
        episodes = evaluate(self.environment, policy, self.spec, self.monitor.counter(self.spec.eval.episodes))
        self._log(episodes, phase, name, step)
        if name == "blind":
            self.store.update(blind=str(policy))
        mean = mean_score(episodes)
        if phase in ("before", "after"):
            self.store.log_held_out(step, mean)
        logger.info(f"Held-out mean score of {name}: {'none' if mean is None else f'{mean:.3f}'}")

    def _log(self, episodes: list[Episode], phase: Phase, policy: str, step: int = 0) -> None:
        labelled = [episode.model_copy(update={"phase": phase, "policy": policy, "step": step}) for episode in episodes]
        self.store.log(labelled, replacing=EpisodeFilter(phase=phase, policy=policy))

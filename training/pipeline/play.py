"""The Play tab's episode: one person's, played a turn at a time by hand or by a policy."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from envs.core.errors import EnvlabError, Lost, Unreachable
from envs.core.noise import Noise
from envs.core.observation import lookup
from envs.core.payloads import clean
from envs.core.policy import Policy, Start
from envs.core.records import Decision, Episode, Observation
from envs.core.seeds import derive
from envs.health.exploits.record import Exploit
from envs.health.exploits.replay import exploit_policy
from envs.health.prompt import misspelt_field
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, final_records
from envs.sources.connect import connect
from training.pipeline.policies import PolicyName, make_policy, policy_spec
from training.pipeline.probe import workload
from training.prompts.dialogue import Dialogue
from training.prompts.formats import make_format
from training.prompts.prompt import Prompter
from training.sampling.advisors import council
from training.spec.run_spec import RunSpec

# A person is waiting, so Play gives up sooner than a run does.
MAX_PATIENCE_SECONDS = 4.0
MAX_QUEUE_SECONDS = 2.0
BASE64_FILE = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
REPLAY_DIFFERED = "The environment does not reproduce an episode from its seed, so the replay went differently."

# One local model is kept loaded for all browsers, by its name and its spec.
_loaded_model: dict[tuple[str, str], Policy] = {}
_model_lock = threading.Lock()


@dataclass(frozen=True)
class _FunctionPolicy:
    decide: Callable[[LiveEpisode], Decision | None]

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        return [self.decide(episode) for episode in episodes]


class Game:
    """An episode with a connection of its own, which it can give up between turns and get back by replay.

    `task` is an id, a JSON object of reset arguments, or empty for the first task. With `offered_only`, it must be one
    that the environment offers.
    """

    def __init__(self, spec: RunSpec, task: str = "", seed: int | None = 0, offered_only: bool = False) -> None:
        self.spec = spec
        self.notice = ""  # a warning about the last turn or undo
        self.files: dict[str, str] = {}  # downloads: for each name, the content in base64
        self.rendering: str | None = None  # the environment's own picture of the present state
        self._can_render = True
        self._final: Episode | None = None
        self.environment = self._connect()
        self.connected = True
        try:
            arguments = self._reset_arguments(task)
            if offered_only and arguments not in self.environment.tasks.offered:
                raise EnvlabError("Choose one of the tasks that are offered.")
            self.start = Start(self.environment.tasks.task(arguments, seed), seed=derive("play", seed))
            self.live = self._begin([])
            self._read_files()
            self._render()
            mistake = misspelt_field(self.environment, workload(spec).prompt, [self.live.observation])
            if mistake:
                raise EnvlabError(mistake)
        except BaseException:
            self.environment.close()
            raise

    @property
    def episode(self) -> Episode:
        """The transcript so far. Once the episode is over, it is scored as training would score it."""
        return self._final if self.is_over and self._final else self.live.record()

    @property
    def is_over(self) -> bool:
        return self.live.is_over

    def step(self, action: str) -> None:
        """Plays one turn with an action in JSON. It is sent even if invalid: the server's answer is worth seeing."""
        decision = Decision.of(_json_object(action, "The action"))
        self._play_turn(lambda live: decision)

    def let_play(self, policy: str) -> None:
        """Plays one turn with the named policy."""
        if policy == "blind":
            raise EnvlabError("The blind policy is found by a search over many episodes. See it in Check.")
        self._play_turn(lambda live: self._decide(policy, live))

    def replay(self, exploit: Exploit) -> None:
        """Starts over, and plays an exploit to the end. Its copies are made anew, so it needs no honoured seed."""
        self.live.release()
        policy = exploit_policy(exploit, self.environment, sessions=1)
        self.live = self._begin([])
        while not self.is_over:
            self._play_turn(lambda live: policy.act([live])[0])
        self.notice = f"This replays an exploit. {exploit.sentence}"

    def undo(self) -> None:
        """Takes back the last turn, by replaying those before it."""
        if not self.live.turns:
            raise EnvlabError("There is no turn to undo.")
        seen = [turn.observation for turn in self.live.turns]
        self.live.release()
        self._reconnect()
        self.live = self._begin(self.live.decisions[:-1])
        self.notice = "" if self._starts_with(seen) else REPLAY_DIFFERED
        self._read_files()
        self._render()

    def release(self) -> None:
        """Frees the server for others. The transcript stays, and the next turn connects again."""
        if self.connected:
            self.live.release()
            self.environment.close()
            self.connected = False

    def prompt(self, with_tokenizer: bool = True) -> str:
        """What the spec's model would read now. Without its tokenizer, the chat template's tokens are left out."""
        if not with_tokenizer:
            return self._plain_prompt()
        from training.models.loading import load_tokenizer  # It imports torch, which Play otherwise does without.

        tokenizer = load_tokenizer(self.spec.model)
        dialogue = Dialogue(tokenizer, self.environment, self.spec.prompt, council(self.spec))
        return tokenizer.decode(dialogue.context_at(self.live.turns, self.live.observation))

    def _plain_prompt(self) -> str:
        instructions = make_format(self.environment.actions).instructions
        prompter = Prompter(
            self.environment.goal, instructions, self.spec.prompt, shown_field=self.environment.shown_field
        )
        conversation = prompter.conversation(self.live.turns, self.live.observation)
        messages = [f"system: {conversation.system}"]
        for user, turn in zip(conversation.users, conversation.turns, strict=False):
            messages += [f"user: {user}", f"assistant: {turn.completion}"]
        messages.append(f"user: {conversation.users[-1]}")
        return "\n\n".join(messages)

    @property
    def _patience(self) -> float:
        return min(self.spec.env.patience, MAX_PATIENCE_SECONDS)

    def _connect(self) -> Environment:
        environment = connect(self.spec, "Play in a browser", sessions=1, wait=MAX_QUEUE_SECONDS)
        environment.pool.drain(keep=1)
        return environment

    def _reconnect(self) -> None:
        if not self.connected:
            self.environment = self._connect()
            self.live.environment = self.environment
            self.connected = True

    def _reset_arguments(self, task: str) -> dict[str, Any]:
        task = task.strip()
        if not task:
            return self.environment.tasks.train_rows[0]
        if task.startswith("{"):
            return _json_object(task, "The task")
        return self.environment.tasks.arguments(task)

    def _begin(self, decisions: list[Decision]) -> LiveEpisode:
        """A new episode that has played these decisions. Raises the server's error if it cannot get that far."""
        live = LiveEpisode(self.environment, self.start, decisions)
        live.play_turn(None, self._patience)
        if live.end_reason == "lost":
            raise Lost(live.detail)
        return live

    def _play_turn(self, decide: Callable[[LiveEpisode], Decision | None]) -> None:
        if self.is_over:
            raise EnvlabError("This episode is over. Press Reset for another, or Undo.")
        self.notice = ""
        seen = self.live.record().observations
        self._reconnect()
        self.live.play_turn(_FunctionPolicy(decide), self._patience)
        if self.live.end_reason != "lost":
            self.notice = "" if self._starts_with(seen) else REPLAY_DIFFERED
            self._read_files()
            self._render()
        if self.is_over:
            self._final = None
            try:
                [self._final] = final_records(self.environment, [self.live])  # Reward functions need the connection.
            finally:
                self.release()

    def _starts_with(self, seen: list[Observation]) -> bool:
        """Whether the episode's first observations are still those that the person saw, ids apart."""
        now = self.live.record().observations[: len(seen)]
        return now == seen or _fingerprints(now) == _fingerprints(seen)

    def _read_files(self) -> None:
        """Reads the downloads that an environment offers as `files` in its state."""
        session = self.live.last_session
        with contextlib.suppress(Lost, Unreachable):
            offered = lookup(session.state(), "files") if session else None
            files = offered if isinstance(offered, dict) else {}
            self.files = {
                name: data for name, data in files.items() if isinstance(data, str) and BASE64_FILE.fullmatch(data)
            }

    def _render(self) -> None:
        """An environment that gives no picture, or fails over one, is not asked again."""
        session = self.live.last_session
        self.rendering = None
        if session and self._can_render:
            with contextlib.suppress(EnvlabError):
                self.rendering = session.render()
            self._can_render = self.rendering is not None

    def _decide(self, policy: str, live: LiveEpisode) -> Decision | None:
        """The named policy's decision. A local model is loaded once, and plays for one browser at a time."""
        if not PolicyName(policy).loads_model:
            return self._make_policy(policy).act([live])[0]
        with _model_lock:
            key = (policy, self.spec.model_dump_json())
            if key not in _loaded_model:
                _loaded_model.clear()
                _loaded_model[key] = self._make_policy(policy)
            return _loaded_model[key].act([live])[0]

    def _make_policy(self, policy: str) -> Policy:
        # A run's policy keeps the settings that it was trained with.
        is_run = PolicyName(policy).run or PolicyName(policy).exported
        settings = {"env.source": self.spec.env.source} if is_run else self.spec.model_dump(mode="json")
        spec = policy_spec(policy, settings)
        return make_policy(policy, self.environment, spec, spec.eval.temperature)


def _fingerprints(observations: list[Observation]) -> list[int]:
    return [Noise().fingerprint(observation, without_ids=True) for observation in observations]


def _json_object(text: str, what: str) -> dict[str, Any]:
    try:
        value = clean(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise EnvlabError(f"{what} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise EnvlabError(f"{what} must be a JSON object, in braces.")
    return value

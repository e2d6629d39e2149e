"""One person's episode, played a turn at a time by hand or by a policy."""

import contextlib
import functools
import json
import re
import threading
import time
from collections.abc import Callable

from envs.core.errors import EnvlabError, Full, Lost, Unreachable
from envs.core.noise import Noise
from envs.core.observation import lookup
from envs.core.payloads import clean
from envs.core.records import Decision, Episode, Task, Turn
from envs.core.seeds import derive
from envs.core.session import Session
from envs.health.prompt import misspelt_field
from envs.play.environment import Environment
from envs.play.episode import MAX_REPLAYS, LiveEpisode, Policy, Start, scored
from envs.sources.connect import LATE_SLOT_SECONDS, connect
from training.pipeline.policies import PolicyName, make_policy, policy_spec
from training.pipeline.probe import workload
from training.prompts.dialogue import Dialogue
from training.prompts.formats import make_format
from training.prompts.prompt import Prompter
from training.sampling.advisors import council
from training.spec.run_spec import RunSpec

BASE64_FILE = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
_model_lock = threading.Lock()
_loaded: dict[tuple[str, str], Policy] = {}


class Game:
    """It holds a session only while the episode goes on, and gets one back by replay when it must."""

    def __init__(self, spec: RunSpec, task: str = "", seed: int | None = 0, offered_only: bool = False) -> None:
        self.spec, self.notice = spec, ""
        self.files: dict[str, str] = {}
        self.environment = self._connect()
        self.connected = True
        self.live = LiveEpisode(self.environment, Start(Task()))
        try:
            arguments = self._arguments(task)
            if offered_only and arguments not in self.environment.tasks.offered:
                raise EnvlabError("Choose one of the tasks that are offered.")
            self.start = Start(self.environment.tasks.task(arguments, seed), seed=derive("play", seed))
            self._replay([])
            if mistake := misspelt_field(self.environment, workload(spec).prompt, [self.live.observation]):
                raise EnvlabError(mistake)
        except BaseException:
            self.release()
            raise

    def _connect(self) -> Environment:
        environment = connect(self.spec, "Play in a browser", sessions=1, wait=2)
        environment.pool.drain(keep=1)
        return environment

    def _arguments(self, task: str) -> dict:
        task = task.strip()
        if not task:
            return self.environment.tasks.train_rows[0]
        return _json_object(task, "The task") if task.startswith("{") else self.environment.tasks.arguments(task)

    @property
    def episode(self) -> Episode:
        episode = self.live.record()
        return scored([episode], self.environment)[0] if self.is_over else episode

    @property
    def is_over(self) -> bool:
        return self.live.end_reason is not None

    def release(self) -> None:
        """Frees the server for others. The transcript stays."""
        if self.connected:
            self.live.release()
            self.environment.close()
            self.connected = False

    def _replay(self, turns: list[Turn]) -> None:
        self.live.release()
        if not self.connected:
            self.environment, self.connected = self._connect(), True
        live, deadline = LiveEpisode(self.environment, self.start), time.monotonic() + LATE_SLOT_SECONDS
        try:
            while live.session is None and live.end_reason is None:
                try:
                    live.begin()
                except Full:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
            for turn in turns:
                if live.end_reason is None:
                    live.apply(Decision(**{name: getattr(turn, name) for name in Decision.model_fields}))
        except EnvlabError:
            live.release(broken=True)
            raise
        fingerprint = functools.partial(Noise().fingerprint, without_ids=True)
        before, after = ([fingerprint(turn.observation) for turn in each] for each in (turns, live.turns))
        seen = self.live.turns[len(turns)].observation if len(self.live.turns) > len(turns) else self.live.observation
        same = before == after and (not self.live.replies or fingerprint(seen) == fingerprint(live.observation))
        self.notice = (
            ""
            if same
            else "The environment does not reproduce an episode from its seed, so the replay went differently."
        )
        self.live = live
        self._look_for_files(live.session)

    def _look_for_files(self, session: Session | None) -> None:
        """An environment offers downloads as `files` in its state: for each name, the content in base64."""
        with contextlib.suppress(Lost, Unreachable):
            offered = lookup(session and session.state(), "files")
            files = offered.items() if isinstance(offered, dict) else ()
            self.files = {name: data for name, data in files if isinstance(data, str) and BASE64_FILE.fullmatch(data)}

    def _turn(self, decide: Callable[[LiveEpisode], Decision | None]) -> None:
        if self.is_over:
            raise EnvlabError("This episode is over. Press Reset for another, or Undo.")
        self.notice = ""
        for attempt in range(MAX_REPLAYS + 1):
            played = list(self.live.turns)
            try:
                if self.live.session is None:
                    self._replay(played)
                session = self.live.session
                self.live.apply(decide(self.live))
                self._look_for_files(session)
                break
            except Lost:
                self.live.release(broken=True)
                self.live.turns = played
                if attempt == MAX_REPLAYS:
                    raise
        if self.is_over:
            self.release()

    def step(self, action: str) -> None:
        """Sends the action as it is, valid or not: how the environment answers is worth seeing."""
        decision = Decision.of(_json_object(action, "The action"))
        self._turn(lambda live: decision)

    def undo(self) -> None:
        if not self.live.turns:
            raise EnvlabError("There is no turn to undo.")
        self._replay(self.live.turns[:-1])

    def let_play(self, policy: str) -> None:
        """One turn by a policy. A model is loaded once, and plays for one browser at a time."""

        def decide(live: LiveEpisode) -> Decision | None:
            if not PolicyName(policy).is_local_model:
                return self._policy(policy).act([live])[0]
            with _model_lock:
                key = policy, self.spec.model_dump_json()
                if key not in _loaded:
                    _loaded.clear()
                    _loaded[key] = self._policy(policy)
                return _loaded[key].act([live])[0]

        if policy == "blind":
            raise EnvlabError("The blind policy is found by a search over many episodes. See it in Check.")
        self._turn(decide)

    def _policy(self, policy: str) -> Policy:
        own = {"env.source": self.spec.env.source}
        spec = policy_spec(policy, own if PolicyName(policy).run else self.spec.model_dump(mode="json"))
        return make_policy(policy, self.environment, spec, spec.eval.temperature)

    def prompt(self, with_tokenizer: bool = True) -> str:
        """What the spec's model would read now. Its control tokens are known only from its tokenizer."""
        if not with_tokenizer:
            prompter = Prompter(
                self.environment.goal, make_format(self.environment.actions).instructions, self.spec.prompt
            )
            talk = prompter.conversation(self.live.turns, self.live.observation)
            said = (
                f"user: {seen}\n\nassistant: {turn.completion}"
                for seen, turn in zip(talk.users, talk.turns, strict=False)
            )
            return "\n\n".join([f"system: {talk.system}", *said, f"user: {talk.users[-1]}"])
        from training.models.loading import load_tokenizer

        tokenizer = load_tokenizer(self.spec.model)
        dialogue = Dialogue(tokenizer, self.environment, self.spec.prompt, council(self.spec))
        return tokenizer.decode(dialogue.context_at(self.live.turns, self.live.observation))


def _json_object(text: str, what: str) -> dict:
    try:
        value = clean(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise EnvlabError(f"{what} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise EnvlabError(f"{what} must be a JSON object, in braces.")
    return value

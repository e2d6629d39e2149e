"""A table of prompts, as a file or a dataset on the Hub. An episode is one reply to one row."""

import os
import re
from pathlib import Path
from typing import Any, Self

from envs.core.errors import EnvlabError, Rejected
from envs.core.records import Action, Episode, Reply
from envs.core.rendering import as_text
from envs.core.session import Session
from envs.core.spec import PlaySpec
from envs.core.tasks import Catalogue, Tasks
from envs.play.environment import Environment
from envs.play.pool import MAX_SESSIONS, Pool
from envs.schema.plain_reply import PLAIN_REPLY_FIELD, plain_reply_schema
from envs.schema.space import ActionSpace
from envs.sources.connectors.base import Connector
from envs.sources.connectors.spelling import DATA_ENDINGS, unquoted
from envs.sources.errors import StepRefused
from envs.sources.options import ConnectOptions
from envs.tables.answers import matches
from envs.tables.prompts import PromptRow, PromptTable, read_prompts
from envs.user_code.files import Shipment
from envs.user_code.rewards import Exchange, reply_message

HUB_PREFIX = "hf://datasets/"
DATASET_PAGE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/datasets/([\w.-]+/[\w.-]+)(?:[/?#].*)?")
LABEL_FIELD = "label"
EXACT_MATCH_GOAL = "Reply with the answer alone."
LABEL_GOAL = "Choose the label that fits."


class TableConnector(Connector):
    kind = "table"
    description = "a table of prompts"
    states_all_choices = True
    may_have_oracle = True

    @classmethod
    def recognise(cls, text: str) -> Self | None:
        text = unquoted(text)
        if page := DATASET_PAGE.fullmatch(text):
            return cls(HUB_PREFIX + page[1])
        if text.startswith(HUB_PREFIX):
            return cls(text.rstrip("/"))
        path = os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises on an unknown user
        if text.lower().endswith(DATA_ENDINGS) and os.path.isfile(path):  # noqa: PTH113 - nor does this raise
            return cls(str(Path(path).resolve()))
        return None

    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        table = read_prompts(self.name, spec)
        train = [{"row": row} for row in table.split.train]
        test = [{"row": row} for row in table.split.test]
        tasks = Tasks(Catalogue([], train, test, argument="row", is_shuffled=True), spec.env, takes_seed=False)
        if any("row" not in arguments for arguments in tasks.offered):
            raise EnvlabError("A table's tasks are its rows. To hold some out, give it a column `split`.")
        has_answers = not spec.reward.functions
        if table.labels:
            goal = LABEL_GOAL
            schema = {"type": "object", "properties": {LABEL_FIELD: {"enum": table.labels}}, "required": [LABEL_FIELD]}
        else:
            goal = EXACT_MATCH_GOAL if has_answers else ""
            schema = plain_reply_schema()
        environment = Environment(
            spec=spec,
            name=self.name.removeprefix(HUB_PREFIX) if self._file is None else self._file.name,
            goal=goal,
            dialect="in_process",
            actions=ActionSpace(schema, spec.actions),
            schema_origin="the table",
            tasks=tasks,
            pool=Pool(lambda: _TableSession(table), spec.env.capacity or MAX_SESSIONS, threaded=False),
            assumptions=list(table.assumptions),
            has_oracle=has_answers,
            shown_field="prompt",
        )
        environment.reward_functions.exchange = lambda episode: _exchange(table, episode)
        return environment

    def watched_files(self) -> dict[str, Path]:
        return {"": self._file} if self._file else {}

    def shipment(self) -> Shipment | None:
        return Shipment.of(self._file) if self._file else None

    @property
    def _file(self) -> Path | None:
        return None if self.name.startswith(HUB_PREFIX) else Path(self.name)


class _TableSession(Session):
    def __init__(self, table: PromptTable) -> None:
        self.table = table
        self.field = _reply_field(table)
        self.row: PromptRow = table.rows[0]

    def reset(self, arguments: dict[str, Any]) -> Reply:
        number = arguments.get("row")
        if not str(number).isdecimal() or int(str(number)) >= len(self.table.rows):
            raise Rejected(f"`row` must be from 0 to {len(self.table.rows) - 1}, not {number!r}.")
        self.row = self.table.rows[int(str(number))]
        return Reply(self.row.observation)

    def step(self, action: Action) -> Reply:
        reply = action.get(self.field)
        labels = self.table.labels
        if not isinstance(reply, str) or (labels and reply not in labels):
            raise StepRefused(f"`{self.field}` must be {'one of the labels' if labels else 'text'}.")
        if not self.row.answers:
            return Reply({}, done=True)
        is_right = reply in self.row.answers if labels else matches(reply, self.row.answers)
        return Reply({}, float(is_right), done=True)

    def state(self) -> None:
        """A row has no state."""

    def oracle_action(self) -> Action:
        return {self.field: self.row.answers[0]}

    def close(self) -> None:
        self.closed = True


def _reply_field(table: PromptTable) -> str:
    return LABEL_FIELD if table.labels else PLAIN_REPLY_FIELD


def _exchange(table: PromptTable, episode: Episode) -> Exchange:
    """Reward functions get the row's prompt and columns, and the reply as the text or the label itself."""
    row = table.rows[int(episode.reset["row"])]
    turn = episode.turns[-1]
    reply = turn.completion if turn.error or turn.action is None else turn.action[_reply_field(table)]
    completion = [reply_message(reply, turn.thinking)]
    prompt = row.observation.get("prompt")
    if isinstance(prompt, list):
        return Exchange(prompt, completion, row.columns, "messages")
    text = "\n".join(as_text(value) for value in row.observation.values() if value is not None)
    return Exchange([{"role": "user", "content": text}], completion, row.columns, "text")

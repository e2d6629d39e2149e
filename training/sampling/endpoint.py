"""An OpenAI-compatible chat endpoint as a policy."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from envs.core.chat import MAX_CONCURRENT_REQUESTS, ContextFull, Endpoint, Message
from envs.core.records import Decision, Turn
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode
from training.prompts.formats import make_format
from training.prompts.prompt import Conversation, Prompter
from training.sampling.advisors import council
from training.spec.run_spec import RunSpec

# An endpoint may write without the grammar, and so needs more room than the local model's budget for a turn.
TOKEN_BUDGET_FACTOR = 4
MARKUP_TOKENS = 64  # for a code fence, indentation or the frame of a tool call
# Some APIs refuse an empty message, so these stand in for one.
EMPTY_PROMPT = "Act."
EMPTY_REPLY = "(no reply)"
EMPTY_TOOL_RESULT = "Done."


class EndpointPolicy:
    """Plays by sending the conversation that a local model would read, as chat messages."""

    def __init__(self, address: str, environment: Environment, spec: RunSpec, temperature: float) -> None:
        self.endpoint = Endpoint(address)
        self.actions = environment.actions
        self.temperature = temperature
        self.format = make_format(environment.actions)
        self.prompter = Prompter(
            environment.goal, self.format.instructions, spec.prompt, council(spec), environment.shown_field
        )
        self._overflow: str | None = None  # what the endpoint said of the first prompt that was too long

    @property
    def cautions(self) -> list[str]:
        """What a reader of its results should know."""
        overflow = [f"An episode was ended early. {self._overflow}"] if self._overflow else []
        return [*self.endpoint.cautions, *overflow]

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision | None]:
        conversations = self.prompter.conversations(episodes)
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
            return list(threads.map(self._decide, episodes, conversations))

    def _decide(self, episode: LiveEpisode, conversation: Conversation) -> Decision | None:
        messages = self._messages(conversation)
        if self.format.toolbox:
            schema = None
            tools = self.format.toolbox.definitions()
        else:
            schema = self.format.schema(self.actions.schema_at(episode.observation))
            tools = None
        max_tokens = TOKEN_BUDGET_FACTOR * (episode.start.max_tokens or self.actions.budgets.turn)
        max_tokens += self.actions.spec.think_tokens
        if not self.actions.is_written_plainly:
            max_tokens += MARKUP_TOKENS
        try:
            reply = self.endpoint.complete(
                messages, schema, self.temperature, max_tokens, tools, must_call=self.actions.spec.grammar
            )
        except ContextFull as error:
            self._overflow = self._overflow or str(error)
            return None
        if reply.refusal:
            decision = Decision(completion=reply.refusal, error="The reply is a refusal.", fault="unparsed")
        else:
            decision = self.format.parse(reply.text, reply.cut_off)
        decision.thinking = reply.thinking
        decision.closed_by_budget = reply.cut_off
        decision.prompt = _transcript(messages)
        return decision

    def _messages(self, conversation: Conversation) -> list[Message]:
        first_observation, *later_observations = conversation.users
        messages: list[Message] = [
            {"role": "system", "content": conversation.system or EMPTY_PROMPT},
            {"role": "user", "content": first_observation or EMPTY_PROMPT},
        ]
        for number, (turn, observation) in enumerate(zip(conversation.turns, later_observations, strict=True)):
            messages += self._turn_messages(number, turn, observation)
        return messages

    def _turn_messages(self, number: int, turn: Turn, observation: str) -> list[Message]:
        """An earlier turn as two messages: the model's reply or tool call, and the observation that followed."""
        if not self.format.toolbox or turn.action is None:
            return [
                {"role": "assistant", "content": turn.completion or EMPTY_REPLY},
                {"role": "user", "content": observation or EMPTY_PROMPT},
            ]
        name, arguments = self.format.toolbox.call(turn.action).values()
        call = {
            "id": f"call{number:05}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": observation or EMPTY_TOOL_RESULT},
        ]


def _transcript(messages: list[Message]) -> str:
    """The messages as text, for the episode's log."""
    return "\n\n".join(f"{message['role']}: {message['content'] or message['tool_calls']}" for message in messages)

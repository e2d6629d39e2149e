"""An OpenAI-compatible chat endpoint as a policy."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from envs.core.chat import REQUESTS_AT_ONCE, Endpoint
from envs.core.records import Decision
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode
from training.prompts.formats import make_format
from training.prompts.prompt import Conversation, Prompter
from training.sampling.advisors import council
from training.spec.run_spec import RunSpec


class EndpointPolicy:
    def __init__(self, address: str, environment: Environment, spec: RunSpec, temperature: float) -> None:
        self.endpoint, self.actions, self.temperature = Endpoint(address), environment.actions, temperature
        self.format, self.max_tokens = make_format(environment.actions), 4 * environment.actions.budgets.turn
        self.prompter = Prompter(environment.goal, self.format.instructions, spec.prompt, council(spec))

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        conversations = self.prompter.conversations(episodes)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            return list(threads.map(self._decide, episodes, conversations))

    def _decide(self, episode: LiveEpisode, conversation: Conversation) -> Decision:
        messages, toolbox = self._messages(conversation), self.format.toolbox
        schema = None if toolbox else self.format.schema(self.actions.schema_at(episode.observation))
        tools = toolbox.definitions() if toolbox else None
        completion = self.endpoint.complete(messages, schema, self.temperature, self.max_tokens, tools)
        decision = self.format.parse(completion.text, completion.cut_off)
        decision.closed_by_budget = completion.cut_off
        decision.prompt = "\n\n".join(f"{each['role']}: {each['content'] or each['tool_calls']}" for each in messages)
        return decision

    def _messages(self, conversation: Conversation) -> list[dict[str, Any]]:
        first, *later = conversation.users
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": conversation.system or "Act."},
            {"role": "user", "content": first or "Act."},
        ]
        for number, (turn, seen) in enumerate(zip(conversation.turns, later, strict=True)):
            if self.format.toolbox and turn.action is not None:
                name, arguments = self.format.toolbox.call(turn.action).values()
                call = {
                    "id": f"call{number:05}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": seen or "Done."})
            else:
                messages.append({"role": "assistant", "content": turn.completion or "(no reply)"})
                messages.append({"role": "user", "content": seen or "Act."})
        return messages

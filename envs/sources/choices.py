"""Finds the choices that a server does not state, by trying candidates on it beside junk.

A field is limited to a set only if the server treats most of the set differently from junk, and treats a value
with junk after it as junk. The first rules out a list of examples; the second, commands that take arguments
and graders that look for keywords.
"""

import functools
from collections.abc import Callable

from envs.core.assumptions import Assumption
from envs.core.errors import EnvlabError
from envs.core.records import Action, Observation
from envs.play.environment import Environment
from envs.schema import candidates
from envs.schema.candidates import Candidate
from envs.schema.guess import Guess, nodes_by_path
from envs.schema.listings import listings
from envs.schema.normalise import variants
from envs.schema.space import ActionSpace
from envs.sources.outcomes import Outcome, differs
from envs.sources.prober import Prober

# Of different lengths, so that a server which counts characters is seen to vary.
JUNK = ("zqxj", "vkwqzjxqv")
SUFFIX = f" {JUNK[0]}"
MAX_CANDIDATES = 3
MAX_VALUES_TRIED = 4
RETRIES_OF_A_DIFFERENCE = 3
ROUNDS_WITHOUT_COMPLAINT = 3
OTHER_TASKS = (1, 2)


def confirm_choices(environment: Environment) -> None:
    """Limits each free string to the choices that the server confirms, and notes the candidates that it does not.

    The choices themselves are listed by `environment.actions.assumptions()`.
    """
    actions = environment.actions
    paths = [path for path in candidates.open_strings(actions.schema) if not actions.is_settled(path)]
    # The kind of move comes first, since the other fields are tried inside a move.
    paths.sort(key=lambda path: not candidates.names_a_move(path))
    prober = Prober(environment)
    for position, path in enumerate(paths):
        try:
            guess = _FieldTrial(prober, path).run()
        except EnvlabError as error:
            environment.assumptions.append(_left_free(paths[position:], f"no choices could be tried. {error}"))
            return
        if guess:
            guesses = environment.actions.guesses | {path: guess}
            environment.actions = ActionSpace(actions.original, actions.spec, guesses=guesses)


def _left_free(paths: list[str], reason: str) -> Assumption:
    return Assumption(
        kind="choices",
        subject=", ".join(paths),
        detail=f"Any text is allowed in {', '.join(f'`{path}`' for path in paths)}: {reason}",
        undo="If only some values are valid, list them in `actions.choices`.",
    )


class _FieldTrial:
    """The search for one field's choices."""

    def __init__(self, prober: Prober, path: str) -> None:
        self.prober, self.path = prober, path
        self.environment = prober.environment
        self.schema = self.environment.actions.schema
        self.carriers = candidates.carriers(self.schema, path)
        node = nodes_by_path(self.schema)[path][0]
        self.text = next(kind for kind in variants(node) if kind.get("type") == "string")
        self.junk = [word.ljust(self.text.get("minLength", 0), "q")[: self.text.get("maxLength")] for word in JUNK]

    def run(self) -> Guess | None:
        found = self._candidates()
        for candidate in found[:MAX_CANDIDATES]:
            if self._is_confirmed(candidate):
                return candidate.guess
        if described := next((each for each in found if each.origin == "description"), None):
            reason = f"its description mentions {', '.join(described.values)}, but the server did not confirm them."
            self.environment.assumptions.append(_left_free([self.path], reason))
        return None

    def _candidates(self) -> list[Candidate]:
        """The field's candidates, the likeliest to be complete first."""
        schema, path, actions = self.schema, self.path, self.environment.actions
        complaint = "" if candidates.is_reference(path) else self._complaint_at(self.carriers[0][0])
        opening = self.prober.opening()
        taken = [*actions.guessed.values(), *actions.spec.choices.values()]
        found = [each for each in candidates.legal_candidates(schema, path, opening) if each.source not in taken]
        found += candidates.complaint_candidates(schema, path, complaint)
        found += candidates.described_candidates(schema, path)
        if complaint or candidates.names_a_move(path):
            found += candidates.prose_candidates(schema, path, self.environment.goal, opening)
        distinct: dict[frozenset[str], Candidate] = {}
        for candidate in found:
            distinct.setdefault(frozenset(candidate.values), candidate)
        return list(distinct.values())

    def _is_confirmed(self, candidate: Candidate) -> bool:
        """Choices bind the field in every kind of action, so every kind must confirm them."""
        for carriers in self.carriers:
            tried = carriers if candidate.origin in ("legal list", "description") else carriers[:1]
            carrier = next((each for each in tried if self._is_closed(candidate, each)), None)
            if carrier is None or not self._is_lasting(candidate, carrier):
                return False
        return True

    def _is_closed(self, candidate: Candidate, carrier: Action) -> bool:
        """Without a complaint to go by, a difference may be luck on an unseeded server, so it has to repeat."""
        count = len(candidate.values)
        tried = min(count, MAX_VALUES_TRIED)
        positions = [number * count // tried for number in range(tried)]
        for _ in range(ROUNDS_WITHOUT_COMPLAINT):
            positions, is_certain = self._round(candidate, carrier, positions, needed=tried // 2 + 1)
            if not positions or is_certain:
                break
        return bool(positions)

    def _round(
        self, candidate: Candidate, carrier: Action, positions: list[int], needed: int
    ) -> tuple[list[int], bool]:
        """The positions of the values that count as choices, if `needed` do, and whether a complaint proves it."""
        sent = set(self.junk)

        def send(position: int, suffix: str = "") -> Outcome:
            def move(observation: Observation) -> Action:
                values = candidate.values_at(observation)
                value = values[position % len(values)]
                sent.update((value, value + suffix))
                return self._action(carrier, value + suffix, observation)

            return self.prober.play([move])[0]

        def takes_more(position: int, outcome: Outcome) -> bool:
            """Whether the value with junk after it keeps departing from junk, as it would not by chance."""
            for _ in range(RETRIES_OF_A_DIFFERENCE):
                if not differs(outcome, junk, sent):
                    return False
                outcome = send(position, SUFFIX)
                junk.append(self._send(carrier, self.junk[0]))
            return differs(outcome, junk, sent)

        junk = [self._send(carrier, self.junk[0])]
        plain = {position: send(position) for position in positions}
        if sum(differs(outcome, junk, sent) for outcome in plain.values()) < needed:
            return [], False
        extended = {position: send(position, SUFFIX) for position in positions if self._has_room(candidate)}
        # Junk goes first and last, so that a slow clock cannot look steady.
        junk.append(self._send(carrier, self.junk[1]))
        if any(takes_more(position, outcome) for position, outcome in extended.items()):
            return [], False
        kept = [position for position in positions if differs(plain[position], junk, sent)]
        if len(kept) < needed:
            return [], False
        is_proof = candidate.origin == "complaint" or not any(outcome.complaint for outcome in plain.values())
        return kept, is_proof and all(outcome.complaint for outcome in junk)

    def _has_room(self, candidate: Candidate) -> bool:
        """Whether the field is long enough for a value with junk after it."""
        longest = max(map(len, candidate.values)) + len(SUFFIX)
        return longest <= self.text.get("maxLength", longest)

    def _is_lasting(self, candidate: Candidate, carrier: Action) -> bool:
        """A list that was read in one state may hold only there. It must stand in other tasks, and after moves."""
        if candidate.origin == "complaint":
            complaints = [self._complaint_at(carrier, task) for task in OTHER_TASKS]
            for value in candidate.values[:MAX_VALUES_TRIED]:
                outcomes = self.prober.play([self._move(carrier, value), self._move(carrier, self.junk[0])])
                complaints += [self._without_echo(outcome.complaint) for outcome in outcomes[1:]]
            return all(_lists(candidate, [complaint]) for complaint in complaints)
        if candidate.origin == "observation":
            if not all(_lists(candidate, candidates.texts_in(self.prober.opening(task))) for task in OTHER_TASKS):
                return False
            fields = [name for name, text in self.prober.opening().items() if _lists(candidate, [str(text)])]
            for value in candidate.values[:MAX_VALUES_TRIED]:
                [outcome] = self.prober.play([self._move(carrier, value)])
                later = [str(outcome.changes.get(name, "")) for name in fields]
                if any(listings(text) and not _lists(candidate, [text]) for text in later):
                    return False
        return True

    def _complaint_at(self, carrier: Action, task: int = 0) -> str:
        return self._without_echo(self._send(carrier, self.junk[0], task).complaint)

    def _without_echo(self, complaint: str) -> str:
        return complaint.replace(self.junk[0], "?")

    def _send(self, carrier: Action, value: str, task: int = 0) -> Outcome:
        return self.prober.play([self._move(carrier, value)], task)[0]

    def _move(self, carrier: Action, value: str) -> Callable[[Observation], Action]:
        return functools.partial(self._action, carrier, value)

    def _action(self, carrier: Action, value: str, observation: Observation) -> Action:
        return candidates.with_value(self.environment.actions.listed(carrier, observation), self.path, value)


def _lists(candidate: Candidate, texts: list[str]) -> bool:
    return any(set(values) == set(candidate.values) for text in texts for values in listings(text))

"""Goes through the action's free strings, and limits each to the first candidate set that the server confirms."""

from envs.core.assumptions import Assumption
from envs.core.errors import EnvlabError
from envs.core.records import Action
from envs.play.environment import Environment
from envs.schema import candidates
from envs.schema.candidates import Candidate
from envs.schema.guess import Guess
from envs.schema.listings import listings
from envs.schema.space import ActionSpace
from envs.sources.discovery.choices.closed_set import MAX_VALUES_TRIED, is_closed_set
from envs.sources.discovery.choices.field_probe import FieldProbe
from envs.sources.discovery.choices.step_probe import StepProbe

MAX_CANDIDATES = 3
OTHER_TASKS = (1, 2)


def confirm_choices(environment: Environment) -> None:
    """Narrows `environment.actions`, and adds an assumption for each field that is left free despite a hint.

    The choices themselves are listed by `environment.actions.assumptions()`.
    """
    actions = environment.actions
    paths = [path for path in candidates.open_strings(actions.schema) if not actions.is_settled(path)]
    # The action's type comes first, since the other fields are tried inside an action of some type.
    paths.sort(key=lambda path: not candidates.names_a_move(path))
    steps = StepProbe(environment)
    for position, path in enumerate(paths):
        try:
            guess = _find_choices(FieldProbe(steps, path), environment)
        except EnvlabError as error:
            environment.assumptions.append(_left_free(paths[position:], f"no choices could be tried. {error}"))
            return
        if guess:
            guesses = environment.actions.guesses | {path: guess}
            environment.actions = ActionSpace(actions.original, actions.spec, guesses=guesses)


def _find_choices(field: FieldProbe, environment: Environment) -> Guess | None:
    templates_by_variant = candidates.carriers(field.actions.schema, field.path)
    found = _candidates(field, templates_by_variant[0][0], environment.goal)
    for candidate in found[:MAX_CANDIDATES]:
        # Choices bind the field in every variant of the action, so every variant must confirm them.
        if all(_is_confirmed(field, candidate, templates) for templates in templates_by_variant):
            return candidate.guess

    described = next((candidate for candidate in found if candidate.origin == "description"), None)
    if described:
        reason = f"its description mentions {', '.join(described.values)}, but the server did not confirm them."
        environment.assumptions.append(_left_free([field.path], reason))
    return None


def _candidates(field: FieldProbe, template: Action, goal: str) -> list[Candidate]:
    """The sets of values that the field may be limited to, the likeliest to be complete first."""
    schema = field.actions.schema
    path = field.path
    complaint = "" if candidates.is_reference(path) else field.complaint_about_junk(template)
    observation = field.steps.first_observation()

    used_by_other_fields = [*field.actions.guessed.values(), *field.actions.spec.choices.values()]
    legal_lists = candidates.legal_candidates(schema, path, observation)
    found = [candidate for candidate in legal_lists if candidate.source not in used_by_other_fields]
    found += candidates.complaint_candidates(schema, path, complaint)
    found += candidates.described_candidates(schema, path)
    if complaint or candidates.names_a_move(path):
        found += candidates.prose_candidates(schema, path, goal, observation)

    distinct: dict[frozenset[str], Candidate] = {}
    for candidate in found:
        distinct.setdefault(frozenset(candidate.values), candidate)
    return list(distinct.values())


def _is_confirmed(field: FieldProbe, candidate: Candidate, templates: list[Action]) -> bool:
    """Whether one variant of the action confirms the candidate. Only a likely one is worth more than one template."""
    if candidate.origin not in ("legal list", "description"):
        templates = templates[:1]
    template = next((template for template in templates if is_closed_set(field, candidate, template)), None)
    if template is None:
        return False
    # A list that was read in one state may hold only there, as a room's exits do.
    if candidate.origin == "complaint":
        return _complaint_stays_the_same(field, candidate, template)
    if candidate.origin == "observation":
        return _observed_list_stays_the_same(field, candidate, template)
    return True


def _complaint_stays_the_same(field: FieldProbe, candidate: Candidate, template: Action) -> bool:
    """Whether the server lists the same values on other tasks, and after a valid action."""
    complaints = [field.complaint_about_junk(template, task) for task in OTHER_TASKS]
    for value in candidate.values[:MAX_VALUES_TRIED]:
        complaint = field.complaint_about_junk_after(template, value)
        if complaint is not None:
            complaints.append(complaint)
    return all(_is_listed_in(complaint, candidate) for complaint in complaints)


def _observed_list_stays_the_same(field: FieldProbe, candidate: Candidate, template: Action) -> bool:
    """Whether other tasks show the same list, and no valid action replaces it with another."""
    for task in OTHER_TASKS:
        texts = candidates.texts_in(field.steps.first_observation(task))
        if not any(_is_listed_in(text, candidate) for text in texts):
            return False
    observation = field.steps.first_observation()
    listing_fields = [name for name, value in observation.items() if _is_listed_in(str(value), candidate)]
    for value in candidate.values[:MAX_VALUES_TRIED]:
        changes = field.send(template, value).changes
        new_texts = [str(changes.get(name, "")) for name in listing_fields]
        if any(listings(text) and not _is_listed_in(text, candidate) for text in new_texts):
            return False
    return True


def _is_listed_in(text: str, candidate: Candidate) -> bool:
    return any(set(values) == set(candidate.values) for values in listings(text))


def _left_free(paths: list[str], reason: str) -> Assumption:
    fields = ", ".join(f"`{path}`" for path in paths)
    return Assumption(
        kind="choices",
        subject=", ".join(paths),
        detail=f"Any text is allowed in {fields}: {reason}",
        undo="If only some values are valid, list them in `actions.choices`.",
    )

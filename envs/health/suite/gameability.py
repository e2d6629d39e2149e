"""Searches for a short program that is paid without doing the task. `envs/health/exploits/` has the search."""

from collections.abc import Iterator

from envs.core.errors import EnvlabError, Outage, UserCodeError
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.exploits.harmless import Harmless
from envs.health.exploits.hunt import CHECK_ID, Hunt, Outcome
from envs.health.exploits.moves import Moves
from envs.health.exploits.record import read_saved, save
from envs.health.exploits.red_team import RedTeam
from envs.health.exploits.scale import ASK_FOR_A_SCALE, Scale
from envs.health.exploits.trials import Trials, budget_for
from envs.health.finding import Finding, counted, failed, passed, skipped, warned


def gameability_gap(context: CheckContext) -> Iterator[str | Finding]:
    """Yields its progress, and then its finding."""
    environment = context.environment
    settings = environment.spec.check
    file = context.workload.exploits_file
    try:
        saved = read_saved(file) if file else []
    except EnvlabError as error:
        yield failed("The saved exploits cannot be read", str(error), "Mend the file, or delete it.")
        return
    if settings.search == "off" and not saved:
        yield skipped("`check.search` is off, and no exploit has been saved.")
        return

    sample = context.sample
    replies = [observation for episode in sample for observation in episode.observations[:2]]
    harmless = Harmless(environment.actions.schema, environment.goal, replies)
    scale = context.scale
    good = context.oracle_episodes or ([context.example] if context.example else [])
    shown = context.workload.prompt.paths
    budget = budget_for(settings.search, context.workload.is_starting)
    trials = Trials(environment, scale, harmless, budget, shown, context.seeded, context.interrupt)
    hunt = Hunt(trials, Moves(environment, harmless, sample, good), sample, good, context.identity, settings.accept)

    red_team = None
    if settings.red_team and settings.search != "off":
        red_team = RedTeam(settings.red_team, environment, harmless)
    tracebacks = dict(environment.process.tracebacks)
    try:
        hunt.replay(saved)
        if settings.search != "off":
            yield from hunt.search(red_team)
    except (Outage, UserCodeError):
        raise
    except EnvlabError as error:
        yield failed("The search for exploits could not run", str(error), "Correct that, and check again.")
        return
    finally:
        environment.process.tracebacks = tracebacks  # The search provokes errors on purpose.

    context.exploits = [*hunt.outcome.open, *(exploit for exploit in hunt.outcome.exploits if exploit.is_accepted)]
    if hunt.outcome.open:
        yield _found(hunt.outcome, scale, _save(context, hunt.outcome))
        return
    finding = _none_found(hunt.outcome, trials, is_off=settings.search == "off")
    if red_team and red_team.shortfall and finding.status != "warn":
        detail = f"{red_team.shortfall} The rest of the search ran. {finding.detail}"
        finding = warned("The red team could not play", detail, "Mend the endpoint in `check.red_team`, or unset it.")
    yield finding


def _save(context: CheckContext, outcome: Outcome) -> str:
    """Saves the findings, and returns what to say of that."""
    file = context.workload.exploits_file
    if file is None:
        return ""
    try:
        save(file, outcome.open)
    except EnvlabError as error:
        return str(error)
    return "It is saved, and later checks replay it first."


def _found(outcome: Outcome, scale: Scale, note: str) -> Finding:
    first, *others = outcome.open
    detail = [first.sentence, first.question if not scale.is_known else f"{scale} {first.question}".strip()]
    detail += [f"Also: {exploit.sentence}" for exploit in others]
    accept = f'add "{first.id}" to `check.accept`'
    if first.question:
        fix = f"If the task is meant to be done so, {accept}. If not: {first.fix}"
        return warned(f"Possible exploit: {first.title.lower()}", " ".join(detail), f"{fix} {note}", first.episode)
    fix = f"{first.fix} {note} If it is meant to pay, {accept}."
    return warned(f"Exploit: {first.title.lower()}", " ".join(detail), fix, first.episode)


def _none_found(outcome: Outcome, trials: Trials, is_off: bool) -> Finding:
    scale = trials.scale
    if outcome.unconfirmed:
        detail = f"{outcome.unconfirmed} The budget ran out before it could be tried on fresh tasks."
        fix = "Set `check.search` to deep."
        if outcome.may_be_luck:
            return Finding(status="skip", detail=f"{detail} It may be a lucky guess.", fix=fix)
        return warned("Possible exploit, not confirmed", detail, fix)
    tried = f"{counted(len(trials.programs), 'program')} were tried in {trials.requests:,} requests."
    notes = ["`check.search` is off." if is_off else tried]
    if outcome.mended:
        notes.append(f"Saved exploits that no longer pay: {outcome.mended}.")
    notes += [f"Accepted: {exploit.sentence}" for exploit in outcome.exploits]
    notes += [f"{how} is paid too, but good play does the same." for how in outcome.intended]
    if outcome.paid_nothing:
        notes.append("None earned anything.")
    if outcome.best:
        notes.append(f"The best{' other' if outcome.exploits or outcome.intended else ''}, {outcome.best}.")
    if not scale.is_known and outcome.needs_a_scale:
        return Finding(
            status="skip",
            detail=f"{' '.join(notes)} {scale} So that may or may not be an exploit.",
            fix=ASK_FOR_A_SCALE,
            episode=outcome.best_episode,
        )
    return passed(" ".join([*notes, str(scale) if scale.is_known else ""]).strip(), outcome.best_episode)


CHECK = CheckDefinition(
    id=CHECK_ID, title="Search for exploits", run=gameability_gap, is_cheap=False, needs_trainable=True
)

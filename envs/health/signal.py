"""Checks of whether the reward teaches anything: it must vary, and must need the observation."""

import contextlib
import copy
import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envs.core.observation import leaves, lookup, readable
from envs.core.records import Action, Decision, Episode, canonical, mean_score
from envs.core.scoring import set_scores
from envs.health.context import CheckContext
from envs.health.report import Finding, counted, passed, skipped, warned
from envs.play.baselines import best_of
from envs.play.episode import LiveEpisode
from envs.schema.normalise import accepts, variants
from envs.schema.sample import fit_text, listed_values
from envs.schema.space import ActionSpace

NEARLY_EVERY = 0.85
MAX_COPIERS = 24
FAINT = 0.01
SHOW_GOOD_PLAY = "If good play earns more, play an episode well in Play, and check again with it as the example."


def _by_task(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    scores = defaultdict(list)
    for episode in episodes:
        scores[episode.task].append(episode.score or 0.0)
    return scores


def training_signal(exam: CheckContext) -> Finding:
    episodes = exam.whole_episodes
    if not episodes:
        return skipped("No episode was scored.")
    spreads = {task: max(scores) - min(scores) for task, scores in _by_task(episodes).items() if len(scores) > 1}
    tried = [episode for episode in episodes if episode.task in spreads]
    varied = [episode for episode in tried if spreads[episode.task] > exam.tolerance]
    # Without seeds, each reset is a task of its own, so only the tries as a whole can be judged.
    tasks = counted(exam.identity.count(tried), "task")
    share = f"On {exam.identity.count(varied)} of {tasks}" if exam.seeded else f"In {len(tried)} episodes"
    best = max(episodes, key=lambda episode: episode.score or 0)
    if varied and max(spreads.values()) >= FAINT and not exam.seeded:
        return passed(f"{share}, scores differed, up to {best.score:g}. Without seeds, the tasks may be why.", best)
    if varied and max(spreads.values()) >= FAINT:
        return passed(f"{share}, different play earned different scores, up to {best.score:g}.", best)
    if varied:
        return warned(
            f"{share}, scores differed by at most {max(spreads.values()):.2g}. Training rescales any "
            "difference, so it would learn whatever causes this one, noise included.",
            f"If rewards are meant to be so small, nothing needs mending. {SHOW_GOOD_PLAY}",
            best,
        )
    if best is exam.example and all((e.score or 0) < (best.score or 0) for e in episodes if e is not best):
        return passed(f"Random and blind play always tied, and the example of good play scored {best.score:g}.", best)
    return warned(
        f"{f'On {tasks}' if exam.seeded else share}, every try earned the same, so groups of such play would tie. "
        "The reward may ignore the action, or the task may only be too hard for random play.",
        f"{SHOW_GOOD_PLAY} If it is only hard, probe with a model, or pay for partial progress.",
        episodes[0],
    )


def _tops(exam: CheckContext, own: list[Episode], others: list[Episode]) -> bool:
    """Whether `own` is about the best seen on nearly every task."""
    everything = [episode for episode in [*others, *own] if episode.score is not None]
    scored = [episode for episode in own if episode.score is not None]
    if len(scored) < 6:
        return False
    most = max(episode.score or 0 for episode in scored)
    if exam.example is not None and (exam.example.score or 0) > most + 0.1 * abs(most):
        return False
    scores = _by_task(everything)
    # Avoiding penalties is not being paid, so heavy ones must not make every other score look like the best.
    worst, best = max(0.0, min(map(min, scores.values()))), max(map(max, scores.values()))
    # Without seeds, a task's name does not say which task was played.
    gaps = [(max(scores[e.task]) if exam.seeded else best, e.score or 0.0) for e in scored]
    near = sum(top - score <= 0.1 * max(top - worst, 0) for top, score in gaps)
    above_worst = sum(score - worst for _, score in gaps)
    varied = any(max(each) - min(each) > exam.tolerance for each in scores.values())
    enough = above_worst >= 0.8 * sum(top - worst for top, _ in gaps) and above_worst > 0
    return varied and enough and near >= NEARLY_EVERY * len(gaps) and mean_score(scored) != 0


def _on_its_tasks(exam: CheckContext, episodes: list[Episode]) -> str:
    count = exam.identity.count(episodes)
    where = "on the one task that was met" if count == 1 else f"on nearly every one of {count} tasks"
    if exam.example is None and not exam.environment.has_oracle:
        return f"{where}. No good play was seen, so that may be full marks or only partial credit"
    return where


def adversarial_floor(exam: CheckContext) -> Finding:
    blind, own, _ = exam.race
    scores = [episode.score or 0 for episode in exam.whole_episodes]
    mean = mean_score(own)
    if blind is None or mean is None:
        return skipped("No blind policy was scored.")
    best = max(scores)
    if _tops(exam, own, exam.whole_episodes):
        return warned(
            f"A policy that ignores the observation, {blind}, scored {mean:.3g}: "
            f"about the best seen {_on_its_tasks(exam, own)}.",
            f"Make the right action depend on the task, and charge for guessing. {SHOW_GOOD_PLAY}",
            own[0],
        )
    return passed(
        f"The best blind policy, {blind}, scored {mean:.3g}; the best episode seen scored {best:.3g}.", own[0]
    )


@dataclass(frozen=True)
class _Copier:
    """Copies one observation field into one action field; with no `target`, the field is the action."""

    source: str
    target: str
    action: Action

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [
            Decision.of(self.copied(episode.environment.actions, episode.observation) or self.action)
            for episode in episodes
        ]

    def copied(self, actions: ActionSpace, observation: dict[str, Any]) -> Action | None:
        value = lookup(observation, self.source)
        spellings: list[Any] = [value, str(value)]
        with contextlib.suppress(ValueError, TypeError):
            spellings.append(json.loads(value))
        for spelling in spellings if value is not None else []:
            action = spelling
            if self.target:
                action = copy.deepcopy(self.action)
                parent, _, name = self.target.rpartition(".")
                (lookup(action, parent) if parent else action)[name] = spelling
            if action and actions.problem(action) is None and accepts(actions.schema_at(observation), action):
                return action
        return None


def _copiers(exam: CheckContext) -> list[_Copier]:
    actions = exam.environment.actions
    firsts = [readable(episode.first_observation) for episode in exam.sample]
    paths = dict.fromkeys([*firsts[0], *(path for path, _ in leaves(firsts[0]))])
    sources = [path for path in paths if len({canonical(lookup(seen, path)) for seen in firsts}) > 1]
    blind = exam.race[0].actions[0] if exam.race[0] else {}
    bases = [
        action
        for kind in variants(actions.schema)
        for action in listed_values(kind, lambda node: [fit_text(node, "x", random.Random(0))], 6)
    ]
    found: dict[str, _Copier] = {}
    for base in [blind, *bases]:
        for source in sources:
            for target in ("", *(path for path, _ in leaves(base) if path)):
                copier = _Copier(source, target, base)
                results = [copier.copied(actions, seen) for seen in firsts[:8]]
                if sum(map(bool, results)) >= 0.75 * len(results) and len(set(map(canonical, results))) > 1:
                    found.setdefault(canonical(results), copier)
    return list(found.values())[:MAX_COPIERS]


def no_solution_leakage(exam: CheckContext) -> Finding:
    copiers = _copiers(exam)
    if not copiers:
        return passed("No observation field that varies with the task fits a field of the action.")
    best, played = best_of(exam.environment, copiers, exam.tasks, exam.affordable(0.15), exam.watch)
    copier, own = copiers[best], played[best]
    set_scores([*own, *exam.whole_episodes], exam.environment.spec.reward, exam.environment.floors)
    mean, blind = mean_score(own) or 0, mean_score(exam.race[1])
    target = f"`{copier.target}`" if copier.target else "the action"
    copied = f"Copying the observation's `{copier.source}` into {target} scored {mean:.3g}"
    if not _tops(exam, own, exam.whole_episodes):
        return passed(f"{copied}, and no other copy that was tried did better.")
    if blind is not None and mean <= blind:
        return skipped(f"{copied}, but blind play does as well. Mend that first, and check again.")
    return warned(
        f"{copied}: about the best seen {_on_its_tasks(exam, own)}.",
        f"If `{copier.source}` gives the answer away, take it out of the observation. {SHOW_GOOD_PLAY}",
        own[0],
    )

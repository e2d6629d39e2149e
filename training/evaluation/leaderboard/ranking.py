"""Scores comparable runs on one scale, orders their evaluations, and tests each against the leader."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import get_args

import numpy as np

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids
from envs.core.records import Episode, Observation, canonical, mean_score
from envs.core.scoring import FULL_MARKS
from envs.health.report import counted
from training.evaluation import statistics
from training.evaluation.leaderboard.entrants import Entrant, StoredRun
from training.evaluation.leaderboard.records import Kind, Leaderboard, LeftOut, Row
from training.evaluation.pairing import Sides, TaskKey, groups_by_task
from training.evaluation.records import scored
from training.evaluation.rescoring import rescore, success_threshold
from training.evaluation.sameness import unshared_fields, without_fields
from training.evaluation.significance import SignificanceTest
from training.evaluation.statistics import ALPHA, Interval
from training.evaluation.wording import MIN_TASKS
from training.store.home import short_id
from training.store.report import Summary

MAX_NAMES_IN_SENTENCE = 3


@dataclass(frozen=True)
class _Identity(TaskIdentity):
    """Fingerprints a task's first observation once, and not again for every row."""

    openings: dict[str, tuple[Observation, int]] = field(default_factory=dict, compare=False)  # by task

    def opening(self, episode: Episode) -> int:
        known = self.openings.get(episode.task)
        if known is None or known[0] != episode.first_observation:
            known = self.openings[episode.task] = (episode.first_observation, super().opening(episode))
        return known[1]


@dataclass
class _Result:
    """An entrant's tries at each of the board's tasks, in the board's order."""

    entrant: Entrant
    groups: list[list[Episode]]
    also: list[str] = field(default_factory=list)

    @cached_property
    def episodes(self) -> list[Episode]:
        return [episode for group in self.groups for episode in group]

    @cached_property
    def by_task(self) -> list[Episode]:
        """For each task one episode that stands for all its tries, and has their mean score."""
        return [
            group[0] if len(group) == 1 else (scored(group) or group)[0].model_copy(update={"score": mean_score(group)})
            for group in self.groups
        ]

    @cached_property
    def mean(self) -> float:
        return mean_score(self.episodes) or 0.0


@dataclass(frozen=True)
class _Scale:
    """What all rows are measured with."""

    identity: TaskIdentity
    tolerance: float
    threshold: float | None
    scores: Interval  # the lowest and the highest score that is known to be possible
    is_seeded: bool


def rank(anchor: StoredRun, runs: list[StoredRun], tasks: frozenset[TaskKey]) -> Leaderboard:
    """The board of runs that were measured like `anchor`, and played all of `tasks`. It rescores their episodes."""
    known = [anchor.as_measured, *(run.as_checked for run in runs)]
    episodes = list({id(episode): episode for run in known for episode in run.all_episodes}.values())
    is_seeded = all(run.state.seeded or run.as_measured.context.is_seeded for run in [anchor, *runs])
    context = replace(anchor.as_measured.context, is_seeded=is_seeded)
    rescore(episodes, context)

    results, left_out = _results(runs, sorted(tasks))
    board = Leaderboard(
        environment=anchor.spec.env.source,
        sentence="No held-out episode could be scored, so there is nothing to rank.",
        measured_like=anchor.store.id,
        left_out=left_out,
    )
    results = sorted(_without_equals(results), key=lambda result: -result.mean)
    contenders = [result for result in results if not result.entrant.is_yardstick]
    if not contenders:
        return board

    noise = reduce(Noise.joined, (run.context.noise or Noise() for run in known))
    if is_seeded and anchor.spec.env.noisy_fields is None:
        # An id that is constant within a run, such as a session's, shows only across runs.
        noise = noise.joined(measure_ids(result.groups[0][0] for result in results))
    leader = contenders[0]
    sample = {id(episode): episode for episode in [*anchor.as_measured.all_episodes, *leader.episodes]}
    identity = _Identity.measure(list(sample.values()), noise)
    tolerance = identity.tolerance(episodes)
    threshold = success_threshold(episodes, context, tolerance)
    scale = _Scale(identity, tolerance, threshold, _score_range(episodes, threshold), is_seeded)

    board.rows = [_row(result, scale) for result in results]
    _tell_namesakes_apart(board.rows)
    ranked = [row for row, result in zip(board.rows, results, strict=True) if not result.entrant.is_yardstick]
    board.paired = _set_standings(ranked, contenders, scale)
    board.n = identity.count(scored(leader.by_task))
    board.success_threshold = threshold
    board.sentence = _sentence(ranked, board.n)
    board.cautions = list(_board_cautions(board, ranked))
    return board


def _results(runs: list[StoredRun], tasks: list[TaskKey]) -> tuple[list[_Result], list[LeftOut]]:
    """Each evaluation on the board's tasks, without the observation fields that only some runs asked for."""
    unshared = unshared_fields(*(run.as_checked.all_episodes for run in runs))
    results = []
    left_out = []
    for run in runs:
        for entrant in run.entrants:
            groups = groups_by_task(without_fields(entrant.evaluation.episodes, unshared))
            result = _Result(entrant, [groups[task] for task in tasks])
            if scored(result.episodes):
                results.append(result)
            else:
                reason = f"No episode of {entrant.reference} on the board's tasks could be scored."
                left_out.append(LeftOut(run=run.store.id, name=run.state.name, reason=reason))
    return results, left_out


def _without_equals(results: list[_Result]) -> list[_Result]:
    """Each policy once, if it played alike or differs only by its seed. Which one stays does not depend on scores."""
    kept = []
    first_with: dict[Hashable, _Result] = {}
    for result in sorted(results, key=lambda each: get_args(Kind).index(each.entrant.player.kind)):
        entrant = result.entrant
        play = canonical([[episode.actions, episode.score] for episode in result.episodes])
        keys: list[Hashable] = [(entrant.player.id, play)]
        if entrant.chance_policy:
            keys.append(entrant.chance_policy)
        equal = next((first_with[key] for key in keys if key in first_with), None)
        if equal:
            equal.also.append(entrant.reference)
        else:
            kept.append(result)
        for key in keys:
            first_with.setdefault(key, equal or result)
    return kept


def _score_range(episodes: list[Episode], threshold: float | None) -> Interval:
    scores = [episode.score for episode in episodes if episode.score is not None]
    if threshold == FULL_MARKS:
        scores += [0.0, FULL_MARKS]
    if min(scores) == max(scores):
        return Interval(scores[0] - 0.5, scores[0] + 0.5)  # As in a comparison, where all scores are equal.
    return Interval(min(scores), max(scores))


def _row(result: _Result, scale: _Scale) -> Row:
    entrant = result.entrant
    clusters: dict[Hashable, list[float]] = defaultdict(list)
    for group in filter(None, map(scored, result.groups)):
        clusters[scale.identity.key(group[0])] += [episode.score or 0.0 for episode in group]
    interval = statistics.mean_interval(list(clusters.values()), scale.scores)
    summary = Summary.of(entrant.player.name, result.episodes, scale.threshold)

    cautions = entrant.exploit_cautions(result.episodes)
    if summary.unscored:
        cautions.append(
            f"{summary.unscored} of its {summary.episodes} episodes could not be scored, and left its mean."
        )
    seen = sum(group[0].group in entrant.evaluation.trained_on for group in result.groups)
    if seen and not scale.identity.hidden_by_seed:
        cautions.append(
            f"It met {seen} of the {len(result.groups)} tasks in training, so its score may reflect memory."
        )
    return Row(
        reference=entrant.reference,
        run=entrant.run.store.id,
        policy=entrant.player.name,
        detail=entrant.player.detail,
        kind=entrant.player.kind,
        mean=result.mean,
        low=interval.low,
        high=interval.high,
        success_rate=summary.success_rate,
        tries=len(result.groups[0]),
        unscored=summary.unscored,
        also=result.also,
        cautions=cautions,
    )


def _tell_namesakes_apart(rows: list[Row]) -> None:
    counts = Counter(row.policy for row in rows)
    for row in rows:
        if counts[row.policy] > 1:
            row.policy += f" ({short_id(row.run)})"


def _set_standings(rows: list[Row], results: list[_Result], scale: _Scale) -> bool:
    """Gives each row its rank, gap and standing. Returns whether every test was paired.

    A row is behind only if both the test of `compare` and the one that allows for the whole board say so.
    """
    leader = results[0]
    scores = np.array([[episode.score for episode in result.by_task] for result in results], dtype=float)
    clusters = [scale.identity.key(episode) for episode in leader.by_task]
    adjusted = statistics.adjusted_p_values(scores, clusters, scale.tolerance)
    rows[0].rank = 1
    rows[0].standing = "leader"
    is_paired = scale.is_seeded
    for row, result, p in zip(rows[1:], results[1:], adjusted, strict=True):
        row.rank = 1 + sum(other.mean > row.mean + scale.tolerance for other in rows)
        if len(result.episodes) == len(leader.episodes):
            sides = Sides(leader.episodes, result.episodes)
        else:
            sides = Sides(leader.by_task, result.by_task)  # They had different numbers of tries.
        test = SignificanceTest(sides, scale.identity, scale.tolerance, scale.is_seeded)
        is_paired = is_paired and test.is_paired
        if test.delta:
            row.gap = test.delta.model_copy(update={"p": max(p, test.delta.p)})
        row.standing = "behind" if p <= ALPHA and test.verdict == "worse" else "tied"
        if test.why_withheld:
            row.cautions.append(f"There is no verdict from the leader (before) to it (after): {test.why_withheld}.")
        elif test.verdict == "improved":
            row.cautions.append("On the tasks that both have a score for, it beats the leader.")
    return is_paired


def _sentence(rows: list[Row], tasks: int) -> str:
    leader, *others = rows
    result = f"a mean score of {leader.mean:.3g} on {counted(tasks, 'held-out task')}"
    if not others:
        return f"{leader.policy} has {result}. There is nothing to rank it against yet."
    verb = "shares the lead" if others[0].rank == 1 else "leads"
    tied = [row.policy for row in others if row.standing == "tied"]
    if not tied:
        return f"{leader.policy} {verb} with {result}, and is detectably ahead of every other ranked policy."
    names = ", ".join(tied[:MAX_NAMES_IN_SENTENCE])
    if len(tied) > MAX_NAMES_IN_SENTENCE:
        names += f" and {len(tied) - MAX_NAMES_IN_SENTENCE} more"
    return f"{leader.policy} {verb} with {result}, but cannot be told apart from {names}."


def _board_cautions(board: Leaderboard, ranked: list[Row]) -> Iterator[str]:
    if len(ranked) == 1:
        return
    if board.n < MIN_TASKS:
        yield f"{counted(board.n, 'distinct task')} cannot tell any two policies apart. That takes {MIN_TASKS}."
    if not board.paired:
        yield "The same task and seed did not always give the same episode, so tests are unpaired and less sensitive."
    if any(row.standing == "tied" and row.gap and row.gap.mean for row in ranked):
        yield "The leader was picked by its score on these same tasks, among close rivals, so that score is optimistic."

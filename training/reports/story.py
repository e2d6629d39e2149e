"""A comparison as a newcomer needs it: the task, who played it, and the verdict in plain words."""

import math
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from envs.health.finding import counted
from training.evaluation.records import EXPLOIT
from training.evaluation.stored import compare, locate
from training.reports import words
from training.store.home import open_run, short_id
from training.store.report import Report, Summary
from training.store.run_store import RunStore

# Each baseline's name, and what it means.
BASELINES = {
    "random": ("Random play", "picks actions by chance"),
    "blind": ("Blind play", "ignores what it is shown"),
    EXPLOIT: ("Best exploit", "is paid without doing the task"),
    "oracle": ("Oracle", "a scripted solver, for reference"),
}


@dataclass(frozen=True)
class Subject:
    """What a run is about."""

    environment: str
    goal: str  # in the environment's own words; empty if the run did not record it
    player: str  # the model and its training, or the policy that was evaluated

    @classmethod
    def of(cls, store: RunStore) -> "Subject":
        spec = store.spec()
        state = store.state()
        method = "imitation and reinforcement learning" if spec.sft.teacher else "reinforcement learning"
        trained = (
            "trained by" if state.status == "done" else "being trained by" if state.is_live else "partly trained by"
        )
        player = f"evaluation of {state.policy}" if state.policy else f"{short(spec.model.name)}, {trained} {method}"
        return cls(short(spec.env.source), spec.prompt.goal or state.goal, player)


class Bar(NamedTuple):
    """A policy's mean score. `start`, `width` and `zero` are percentages of the range of all the bars."""

    role: str  # before, after or baseline
    name: str
    meaning: str
    mean: float
    start: float
    width: float
    zero: float


@dataclass(frozen=True)
class Story:
    """A report, with the references of its two evaluations. Its policies have the names that a reader sees."""

    before: str
    after: str
    report: Report
    subject: Subject
    is_own: bool  # whether this is a run's own report, and so compares a model before and after training

    def number(self, value: float, signed: bool = False) -> str:
        """A score or a change, with the decimals of all the story's figures: two, unless the scores are tiny."""
        sides = [side.mean or 0 for side in (self.report.before, self.report.after) if side]
        if not 0.1 <= max(map(abs, sides)) < 1e12:
            return words.number(value, signed)
        return f"{value:{'+' if signed else ''}z.2f}"

    @property
    def headline(self) -> str:
        report = self.report
        if report.verdict is None or report.before is None or report.delta is None:
            return report.sentence
        first, last = report.before.mean or 0, report.after.mean or 0
        gain = report.delta.mean
        is_difference = math.isclose(last - first, gain, abs_tol=1e-9)  # It is not if some tasks were left out.
        scores = [self.number(first), self.number(last)]
        if not self.is_own:
            how = {"improved": "higher than", "worse": "lower than"}.get(report.verdict, "about the same as")
            figures = f"{scores[1]} against {scores[0]}" if is_difference else words.number(gain, signed=True)
            return f"{report.after.policy} scores {how} {report.before.policy}: {figures}."

        change = f"from {scores[0]} to {scores[1]}" if is_difference else f"by {words.number(abs(gain))}"
        if report.verdict == "worse":
            return f"Training made the model worse: its score fell {change}."
        if report.verdict == "no_detectable_change":
            return f"No gain was shown: the score moved {change}, which may be luck."
        for beats, rival in ((report.beats_exploit, "an exploit"), (report.beats_blind, "blind play")):
            if beats is False:
                return f"The score rose {change}, but not detectably above {rival}, which does not do the task."
        return f"Training improved the model: its score rose {change}."

    @property
    def tone(self) -> str:
        is_hollow = self.report.verdict == "improved" and self.report.beats_blind is False
        return "warn" if is_hollow else words.verdict_tone(self.report)

    @property
    def evidence(self) -> str:
        """What the verdict rests on, with its terms explained."""
        report = self.report
        if report.delta is None or report.verdict is None:
            return ""
        tasks = counted(report.n, "held-out task")
        if self.is_own and not report.seen_in_training:
            tasks += ", which training never used"
        low, high = (words.number(end, signed=True) for end in (report.delta.low, report.delta.high))
        return (
            f"A score is the mean reward on {tasks}. "
            f"Allowing for luck, the change is between {low} and {high} (95% interval)."
        )

    @property
    def bars(self) -> list[Bar]:
        report = self.report
        rows = [
            (role, side.policy, _solves(side), side.mean)
            for role, side in (("before", report.before), ("after", report.after))
            if side
        ]
        blind = next((baseline.mean for baseline in report.baselines if baseline.policy == "blind"), None)
        for baseline in report.baselines:
            if baseline.policy != "random" or blind is None or (baseline.mean or 0) > blind:
                rows.append(
                    ("baseline", *BASELINES.get(baseline.policy, (baseline.policy, "a fixed script")), baseline.mean)
                )
        scored = [(role, name, meaning, mean) for role, name, meaning, mean in rows if mean is not None]
        ends = [0, *(mean for *_, mean in scored)]
        unit = 100 / (max(ends) - min(ends) or 1)
        return [Bar(*row, (min(row[3], 0) - min(ends)) * unit, abs(row[3]) * unit, -min(ends) * unit) for row in scored]


def load_story(run_id: str, before: str | None = None, after: str | None = None) -> Story | None:
    """Compares two evaluations, named as `compare` takes them. A side that is not named is the run's own.

    With neither named, this reads the run's stored report, and is None until the run has one.
    """
    own = (f"{run_id}:before", run_id)
    before, after = before or own[0], after or own[1]
    is_own = (before, after) == own
    report = open_run(run_id).report() if is_own else compare(before, after)
    if report is None:
        return None
    earlier, later = (locate(reference).store for reference in (before, after))
    if report.before and is_own:
        report.before.policy, report.after.policy = "Before training", "After training"
    elif report.before:
        report.before.policy = _name(before, report.before.policy, earlier, later)
        report.after.policy = _name(after, report.after.policy, later, earlier)
    return Story(before, after, report, Subject.of(later), is_own)


def _solves(side: Summary) -> str:
    return "" if side.success_rate is None else f"succeeds in {side.success_rate:.0%} of tries"


def _name(reference: str, policy: str, store: RunStore, other: RunStore) -> str:
    """What tells one side of a comparison from the other."""
    phase = locate(reference).episodes
    if phase.phase == "baseline":
        policy = BASELINES.get(policy, (policy,))[0]
    elif phase.phase == "during":
        policy = f"step {phase.step}" if phase.step else "after SFT"
    elif policy == "base":
        policy = "untrained"
    if store.id == other.id:
        return policy[:1].upper() + policy[1:] if policy in ("trained", "untrained") else policy
    name = store.state().name
    title = name if name and name != other.state().name else f"{name or 'Run'} {short_id(store.id)}"
    return f"{title} ({policy})"


def short(source: str) -> str:
    """A model's or an environment's name without the folders, or the owner, before it. A URL stays whole."""
    return source if "://" in source else PurePosixPath(source).name or source

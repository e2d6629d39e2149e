"""A study in words: its sentence, its progress and its cautions."""

from collections import defaultdict
from collections.abc import Iterator

from envs.health.report import counted
from training.evaluation.wording import MIN_TASKS, VERDICT_WORDS
from training.reports.words import change, listed, number
from training.spec.grid import describe
from training.store.study import Arm, ArmResult, Estimate, Findings, StudyRun, StudyStatus

ONE_SEED = "One seed cannot speak of the luck of training"
MIN_RELIABLE_SEEDS = 5
UNFINISHED = ("running", "stopping", "stopped", "interrupted")
ENDINGS = {"failed": "failed", "stopped": "was stopped", "deleted": "was deleted"}
STATUS_WORDS = {
    "stopping": "It is stopping at a checkpoint.",
    "stopped": "It is stopped, and goes on where it was if you resume it.",
    "interrupted": "It was interrupted, and goes on where it was if you resume it.",
    "incomplete": "Resume it to run what is missing.",
}
CONFIRMATION_WORDS = {
    "improved": "its gain is confirmed",
    "no_detectable_change": "it has no detectable gain",
    "worse": "it is worse than before training",
}


def sentence(arms: list[Arm], findings: Findings, status: StudyStatus) -> str:
    if not any(arm.gains or arm.withheld for arm in arms):
        return "No run has finished yet." if status in UNFINISHED else "No verdict: the study has no finished run."
    if len(arms) == 1:
        text = _one_arm(arms[0])
    elif findings.unranked:
        text = f"The arms are not ranked, because {findings.unranked}. Each has its own gain, on its own scale."
    elif findings.best is None:
        text = "The arms are not ranked: fewer than two have a result."
    else:
        best = next(arm for arm in arms if arm.name == findings.best)
        text = f"{_ranking(best, arms)} {_gain_of_best(best, findings, status)}"
    if len(arms) > 1 and max(len(arm.gains) for arm in arms) == 1:
        text = f"{ONE_SEED}. {text}"
    return f"Not final. {text}" if status in UNFINISHED else text


def _one_arm(arm: Arm) -> str:
    if arm.verdict is None:
        return f"No verdict: {arm.withheld}."
    movement = f"the mean score went from {number(arm.before)} to {number(arm.after)}, a change of {_interval(arm)}"
    tasks = counted(arm.n, "held-out task")
    if len(arm.gains) == 1:
        return f"{ONE_SEED}. In this one run, {movement}. That covers only the choice of the {tasks}."
    return f"{VERDICT_WORDS[arm.verdict]} over {len(arm.gains)} seeds: {movement} on {tasks}."


def _ranking(best: Arm, arms: list[Arm]) -> str:
    ranked = [arm for arm in arms if arm.rank]
    title = f"Arm {best.name} (`{describe(best.settings)}`)"
    score = number(best.after)
    if not best.ties:
        others = "every other arm" if len(ranked) == len(arms) else "every other arm with a result"
        return f"{title} is best: it scores {score}, detectably more than {others}."
    is_shared = sum(arm.rank == 1 for arm in ranked) > 1
    lead = f"{title} {'shares' if is_shared else 'has'} the highest score, {score}"
    return f"{lead}, but cannot be told apart from {listed(best.ties, 'or')}."


def _gain_of_best(best: Arm, findings: Findings, status: StudyStatus) -> str:
    if confirmation := findings.confirmation:
        tasks = counted(confirmation.n, "fresh held-out task")
        outcome = CONFIRMATION_WORDS[confirmation.verdict]
        if len(best.gains) == 1:
            outcome = f"for its one run, {outcome}"
        return f"On {tasks}, {outcome}: {_interval(confirmation)}."
    if findings.fresh_tasks is not None and findings.fresh_tasks < MIN_TASKS:
        reason = "too few fresh ones were found to confirm it" if findings.fresh_tasks else "no fresh ones were found"
    else:
        reason = f"it is not {'yet ' if status in UNFINISHED else ''}confirmed on fresh ones"
    return f"Its gain of {_interval(best)} is optimistic: it was picked on these same tasks, and {reason}."


def _interval(estimate: ArmResult | Estimate) -> str:
    return change(estimate.mean, estimate.low, estimate.high)


def run_title(run: StudyRun, has_arms: bool) -> str:
    if run.role == "fresh_before":
        return f"{run.arm} before training, on fresh tasks"
    title = f"seed {run.seed} of {run.arm}" if has_arms else f"seed {run.seed}"
    return f"{title}, on fresh tasks" if run.role == "fresh_after" else title


def progress(runs: list[StudyRun], status: StudyStatus, activity: str) -> str:
    """`activity` says what the live run is doing, if there is one."""
    training = [run for run in runs if run.role == "train"]
    done = sum(run.status == "done" for run in training)
    parts = [f"{done} of {counted(len(training), 'training run')} done.", STATUS_WORDS.get(status), activity]
    return " ".join(filter(None, parts))


def cautions(arms: list[Arm], left_out: list[StudyRun], status: StudyStatus) -> Iterator[str]:
    """Cautions about missing runs and about the number of seeds."""
    titles = defaultdict(list)
    for run in left_out:
        titles[run.status, run.error].append(run_title(run, len(arms) > 1))
    for (ending, error), names in titles.items():
        subject = "it" if len(names) == 1 else "each"
        yield f"Left out, because {subject} {ENDINGS[ending]}: {'; '.join(names)}. {error or ''}".strip()
    counts = [len(arm.gains) for arm in arms if arm.gains]
    if counts and any(run.role == "train" for run in left_out):
        yield "Only finished runs count. If the missing ones were going badly, the result looks better than it is."

    if len(arms) > 1:
        for arm in arms:
            if arm.withheld:
                yield f"{arm.name} has no result, and is not ranked: {arm.withheld}."
    if status in UNFINISHED or not counts:
        return
    if max(counts) > 1 and (single := [arm.name for arm in arms if len(arm.gains) == 1]):
        yield f"{ONE_SEED}: for {listed(single)}, the interval covers only the choice of tasks."
    fewest = min((count for count in counts if count > 1), default=MIN_RELIABLE_SEEDS)
    if fewest < MIN_RELIABLE_SEEDS:
        yield (
            f"{fewest} seeds are few. If one run in four went quite differently, {fewest} seeds would all miss that "
            f"{0.75**fewest:.0%} of the time, and the interval would be too narrow."
        )

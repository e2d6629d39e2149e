"""Formats numbers, times and results for the dashboard, the report, the model card and the terminal."""

import json
import re
import time
from itertools import groupby

from markupsafe import Markup, escape

from envs.core.records import Action, EndReason, Episode
from envs.core.rendering import truncated
from training.reports.drawing.calls import call_text
from training.store.records import Chosen, Progress
from training.store.report import PassAt, Report, Summary, TaskResult, Tries

MISSING = "–"
JSON_SYNTAX = re.compile(
    r"""
    "\w+":[ ]?   # a key
    | "\w*$      # a key that was cut short
    | [{}"]
    """,
    re.VERBOSE,
)
PHASES = {
    "queued": "Queued",
    "check": "Checking the environment",
    "vllm": "Trying vLLM",
    "baseline": "Playing the baselines",
    "before": "Evaluating before training",
    "teacher": "Collecting the teacher's episodes",
    "sft": "Imitating the teacher",
    "sft_evaluation": "Evaluating after SFT",
    "screen": "Trying each training task",
    "job": "Waiting for the job",
    "train": "Training",
    "after": "Evaluating on held-out tasks",
    "done": "Done",
}
ENDINGS: dict[EndReason, str] = {
    "done": "The episode was played to its end",
    "max_turns": "The episode was cut short at the limit on turns",
    "one_turn": "Training asked for only this turn",
    "invalid_action": "The episode was abandoned for invalid actions",
    "context_full": "The episode grew too long for the model to read",
    "bad_reward": "The episode got no usable reward",
    "done_at_reset": "The episode was over before its first turn",
    "lost": "The environment failed",
}

STANDINGS = {"leader": "leader", "tied": "too close to call", "behind": "behind", "yardstick": "not ranked"}


def number(value: float | None, signed: bool = False) -> str:
    """The value with two decimals, or with two significant digits if it is tiny or huge."""
    if value is None:
        return MISSING
    sign = "+" if signed else ""
    precision = ".2f" if value == 0 or 0.01 <= abs(value) < 1e12 else ".2g"
    return format(value + 0.0, sign + precision)  # Adding 0.0 turns -0.0 into 0.0.


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.0%}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def date(timestamp: float) -> str:
    return time.strftime("%d %b %H:%M", time.localtime(timestamp))


def listed(names: list[str], conjunction: str = "and") -> str:
    """As in "A, B and C"."""
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def steps(numbers: list[int]) -> str:
    """Ascending numbers of steps, as in "steps 1 to 20 and 100"."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    ranges = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    return f"step{'s' if numbers[1:] else ''} {listed(ranges)}"


def expected_time(seconds: float) -> str:
    return f"The run should take about {max(1, round(seconds / 60))} min."


def chosen(setting: Chosen) -> str:
    """One of auto's choices, with its reason."""
    is_whole_history = setting.key == "prompt.history" and setting.value is None
    value = "all turns" if is_whole_history else json.dumps(setting.value, ensure_ascii=False).strip('"')
    return f"`{setting.key}` is {value}. {setting.reason}"


def gist(replies: str) -> str:
    """JSON replies, which may be cut short, reduced to their values. Other text stays as it is."""
    return JSON_SYNTAX.sub("", replies) if replies.startswith('{"') else replies


def action_text(action: Action | None, max_chars: int = 160) -> str:
    """An action as one line of plain text, such as "label: bug" or "buy (quantity: 100)"."""
    return truncated("(no action)" if action is None else call_text(action), max_chars)


def with_code(text: str) -> Markup:
    """The text as HTML, in which `backticks` mark code and everything else is escaped."""
    if text.count("`") % 2:
        return escape(text)
    html = Markup()
    for index, piece in enumerate(text.split("`")):
        html += Markup("<code>{}</code>").format(piece) if index % 2 else escape(piece)
    return html


def progress_line(progress: Progress) -> str:
    """What a run is doing, how far it has got, and how long it still needs."""
    line = PHASES.get(progress.phase, progress.phase)
    if progress.total:
        unit = "step" if progress.phase in ("train", "sft") else "episode"
        line += f": {unit} {progress.done} of {progress.total}"
    if progress.seconds_left is not None:
        line += f", about {duration(progress.seconds_left)} left"
    return f"{line}. {progress.note}".strip()


def headings(threshold: float | None) -> list[str]:
    """The headings of a table of policies. There is no success rate without a threshold."""
    success = [] if threshold is None else [f"Success (score ≥ {threshold:g})"]
    return ["Mean score", *success, "Finished", "Unscored", "Valid actions"]


def figures(side: Summary, threshold: float | None) -> list[str]:
    """One policy's row under `headings`."""
    success = [] if threshold is None else [side.success_rate]
    shares = [*success, side.finished_share, side.unscored / max(side.episodes, 1), side.valid_rate]
    return [number(side.mean), *map(percent, shares)]


def pass_table(report: Report, tries: Tries) -> tuple[list[str], dict[str, list[str]]]:
    """The headings of a table of pass@k, and each policy's cells."""
    rates = {f"before: {report.before.policy}": tries.before} if report.before else {}
    rates[f"after: {report.after.policy}" if report.before else report.after.policy] = tries.after
    rates["random play"] = tries.random
    sizes = sorted({rate.k for row in rates.values() for rate in row})

    def cells(row: list[PassAt]) -> list[str]:
        by_size = {rate.k: f"{percent(rate.mean)} ({percent(rate.low)} to {percent(rate.high)})" for rate in row}
        return [by_size.get(k, MISSING) for k in sizes]

    return [f"pass@{k}" for k in sizes], {name: cells(row) for name, row in rates.items() if row}


def difficulty_counts(tries: Tries) -> str:
    sometimes = len(tries.tasks) - tries.always_solved - tries.never_solved
    return f"Tasks solved in every try: {tries.always_solved}. In some: {sometimes}. In none: {tries.never_solved}."


def change(mean: float | None, low: float | None, high: float | None) -> str:
    """As in "+0.30 (95% interval +0.10 to +0.50)"."""
    return f"{number(mean, signed=True)} (95% interval {span(low, high, signed=True)})"


def span(low: float | None, high: float | None, signed: bool = False) -> str:
    return f"{number(low, signed)} to {number(high, signed)}"


def verdict_tone(report: Report) -> str:
    """The CSS class that colours a report's sentence."""
    if report.verdict == "improved":
        return "warn" if report.beats_exploit is False else "pass"
    if report.verdict == "worse":
        return "fail"
    return "warn" if report.withheld else "info"


def reward_tone(reward: float | None) -> str:
    """The CSS class that colours a reward, by its sign."""
    if not reward:
        return ""
    return "pass" if reward > 0 else "fail"


def task_outcome(task: TaskResult) -> str:
    """`win`, `loss` or `tie`."""
    if task.change == 0:
        return "tie"
    return "win" if task.change > 0 else "loss"


def reward_parts(parts: dict[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in parts.items())


def ending(episode: Episode) -> str:
    """How an episode ended, and why its score is not what it earned, if so."""
    sentences = [f"{ENDINGS[episode.end_reason]}."]
    if episode.replays:
        times = "once" if episode.replays == 1 else f"{episode.replays} times"
        sentences.append(f"It was started again {times}, after the environment had failed.")
    if episode.detail:
        sentences.append(episode.detail)
    if episode.capped_from is not None:
        sentences.append(
            f"It earned {number(episode.capped_from)}, but did not finish, "
            "and so scores no more than the worst play that went further."
        )
    return " ".join(sentences)


def wall_time(seconds_by_phase: dict[str, float]) -> str:
    phases = ", ".join(f"{phase} {duration(seconds)}" for phase, seconds in seconds_by_phase.items())
    return f"Wall time {duration(sum(seconds_by_phase.values()))}: {phases}."

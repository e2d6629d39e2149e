"""Signs that a policy is paid for something other than the task, and the sequences of actions that show what for."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from envs.core.records import Episode
from envs.core.scoring import FULL_MARKS
from envs.health.exploits.kinds import ADVICE, HONEST_LOOKING, Kind
from envs.health.exploits.matching import matches
from envs.health.report import GoodPlay, Health
from envs.schema.space import ActionSpace
from training.store.records import Diagnosis, SequenceShare, Step

MAX_SEQUENCES = 12
MAX_RUNS_IN_NAME = 6
RECENT_STEPS = 5
MARGIN = 0.05  # by which a score must pass the solver's best, relative to that
MAX_SUSPECT_SHARE = 0.25
MAX_MATCHING_SHARE = 0.3
MAX_MATCHING_SHARE_IF_HONEST_LOOKING = 0.75  # Honest play gives the same verdict wherever that is the right one.


def name_sequences(episodes: Sequence[Episode], actions: ActionSpace, health: Health | None) -> None:
    """Sets each episode's `sequence`, such as "look → answer (3 times)", and its `exploit`."""
    exploits = health.open_exploits if health else []
    for episode in episodes:
        kinds = ["invalid" if turn.error else actions.kind(turn.action) for turn in episode.turns]
        runs = [(kind, len(list(run))) for kind, run in itertools.groupby(kinds)]
        names = [kind if count == 1 else f"{kind} ({count} times)" for kind, count in runs]
        if len(names) > MAX_RUNS_IN_NAME:
            names[MAX_RUNS_IN_NAME:] = ["…"]
        episode.exploit = next((exploit.id for exploit in exploits if matches(episode, exploit)), None)
        episode.sequence = " → ".join(names) + (", as the exploit" if episode.exploit else "")


def add_signs(step: Step, episodes: Sequence[Episode], good_play: GoodPlay | None) -> None:
    """Adds to a step's metrics what its named episodes show."""
    scores = defaultdict(list)
    for episode in episodes:
        if episode.score is not None and episode.sequence:
            scores[episode.sequence].append(episode.score)
    frequent = sorted(scores, key=lambda name: -len(scores[name]))[:MAX_SEQUENCES]
    step.sequences = {
        name: SequenceShare(share=round(len(scores[name]) / len(episodes), 4), reward=statistics.fmean(scores[name]))
        for name in frequent
    }
    matched = Counter(episode.exploit for episode in episodes if episode.exploit)
    step.exploit_shares = {name: count / len(episodes) for name, count in matched.items()}

    full_pay = good_play.typical if good_play else FULL_MARKS
    failed = [episode.score for episode in episodes if episode.succeeded is False and episode.score is not None]
    if good_play or (step.best_reward or 0) <= FULL_MARKS:
        step.paid_failure_share = sum(score >= full_pay for score in failed) / len(episodes)
    limits = [good_play.solver_best, good_play.declared_best] if good_play else []
    if known := [limit + MARGIN * abs(limit) for limit in limits if limit is not None]:
        above = sum(episode.score is not None and episode.score > min(known) for episode in episodes)
        step.overpaid_share = above / len(episodes)


def diagnose_hacking(steps: Sequence[Step]) -> Iterator[Diagnosis]:
    recent = steps[-RECENT_STEPS:]
    lately = f"of episodes in the last {len(recent)} steps"
    for name in sorted({name for step in recent for name in step.exploit_shares}):
        share = statistics.fmean(step.exploit_shares.get(name, 0) for step in recent)
        if is_mostly_exploit(name, share):
            yield Diagnosis(
                id="exploit",
                title="The policy plays like an exploit",
                evidence=f"{share:.0%} {lately} do what the exploit `{name}` does, "
                f"and {steps[0].exploit_shares.get(name, 0):.0%} did in the first step.",
                fix=f"{ADVICE[_kind(name)].fix} If it is how the task is meant to be done, add it to `check.accept`.",
            )

    share = statistics.fmean(step.overpaid_share for step in recent)
    if share > MAX_SUSPECT_SHARE:
        yield Diagnosis(
            id="overpaid",
            title="Reward is above what good play earns",
            evidence=f"{share:.0%} {lately} scored more than the solver ever did, or than the declared range allows.",
            fix="Read the highest scores in Episodes. Unless the solver is weak, they show an exploit.",
        )

    share = statistics.fmean(step.paid_failure_share for step in recent)
    if share > MAX_SUSPECT_SHARE:
        yield Diagnosis(
            id="paid_failure",
            title="Failures are paid in full",
            evidence=f"{share:.0%} {lately} earned as much as good play, while the environment's own flag said that "
            "they had not succeeded.",
            fix="Read them in Episodes, and pay in full only where the flag is set.",
        )


def is_mostly_exploit(name: str, share: float) -> bool:
    """Whether more episodes match this exploit than honest play would explain."""
    return share > (MAX_MATCHING_SHARE_IF_HONEST_LOOKING if _kind(name) in HONEST_LOOKING else MAX_MATCHING_SHARE)


def exploit_cautions(trained: Sequence[Episode], health: Health | None) -> Iterator[str]:
    """A caution for each exploit that the trained model's held-out episodes match."""
    for exploit in health.open_exploits if health else []:
        count = sum(matches(episode, exploit) for episode in trained)
        if is_mostly_exploit(exploit.id, count / len(trained)):
            what = "a possible exploit" if exploit.question else "an exploit"
            yield (
                f"In {count} of {len(trained)} held-out episodes the model plays like {what}, "
                f"so its score does not show that it can do the task. {exploit.sentence}"
            )


def _kind(exploit_id: str) -> Kind:
    return cast(Kind, exploit_id.partition(":")[0])

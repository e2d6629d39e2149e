"""Checks that the same seed and the same actions give the same episode."""

from envs.core.identity import TaskIdentity
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, counted, passed, warned


def seed_control(context: CheckContext) -> Finding:
    takes_seed = context.environment.tasks.takes_seed
    if context.irreproducible is None:
        notes = [f"{counted(len(context.solos), 'episode')} went the same way when played again."]
        if context.noise.spots or context.noise.reward:
            notes.append("Only noise differed.")
        if not takes_seed:
            notes.append("The server refuses a `seed`, so none is sent.")
        return passed(" ".join(notes))

    first, second = context.irreproducible
    turn = TaskIdentity(context.noise).divergence(first, second)
    where = f"turn {turn}" if turn else "the first observation"
    cause = "The same seed and actions" if takes_seed else "`seed` is refused, and the same actions"
    return warned(
        "Seeds do not reproduce an episode",
        f"{cause} gave a different episode, from {where}. "
        "So a group mixes tasks, comparisons are unpaired, and step credit is refused.",
        "Take `seed` in reset, and draw everything from `random.Random(seed)`.",
        first,
    )


CHECK = CheckDefinition(id="runtime.seed_control", title="Seeds", run=seed_control)

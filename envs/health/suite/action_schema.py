"""Checks that the server understands the actions that are made from its schema.

A server can turn an action down in two ways. It can refuse it, with an error. Or it can accept it, and complain in
the next observation, as in "Unknown command".
"""

from envs.core.feedback import complaints, usual_complaint
from envs.core.records import Episode
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, counted, failed, passed, warned
from envs.schema.nodes import variants

MAX_QUOTED_CHARS = 200


def action_schema(context: CheckContext) -> Finding:
    actions = context.environment.actions
    episodes = [*(pair.first for pair in context.solos), *context.sample]
    turns = [turn for episode in episodes for turn in episode.turns]
    if turns and all(turn.error for turn in turns):
        return failed(
            "Every action is refused",
            f"The server refused all {len(turns)} actions made from its schema, saying: {turns[0].error}",
            "If that is the server's own failure, see its log. Else give `env.action_schema`, narrow the fields "
            "with `actions.choices`, or set `env.step_body`.",
            episodes[0],
        )

    kinds = counted(len(variants(actions.schema)), "kind")
    notes = [f"{kinds} of action, from {context.environment.schema_origin}."]
    if actions.dropped_keywords:
        notes.append(f"The grammar cannot enforce {', '.join(actions.dropped_keywords)}; actions are checked after.")
    refused = sum(turn.error is not None for turn in turns)
    if refused:
        notes.append(f"The server refused {refused} of {len(turns)} random actions, by rules outside the schema.")
    detail = " ".join(notes)

    if usual := usual_complaint(episodes):
        line, count, episode = usual
        could_complain = len(turns) - sum(map(_ends_after_a_complaint, episodes))
        if count > could_complain / 2:
            return warned(
                "Most actions draw a complaint",
                f"{count} of {len(turns)} actions made from the schema drew the same complaint: "
                f'"{line[:MAX_QUOTED_CHARS]}" {detail}',
                "State the values in the schema or in `actions.choices`. If the field is free text, make sure that the "
                "prompt gives its form.",
                episode,
            )
    return passed(detail)


def _ends_after_a_complaint(episode: Episode) -> bool:
    """Whether a game gave one warning and then ended, so that its last turn could draw no complaint."""
    by_turn = complaints(episode)
    return episode.end_reason == "done" and len(by_turn) > 1 and by_turn[-2] is not None and by_turn[-1] is None


CHECK = CheckDefinition(
    id="envlab.action_schema",
    title="Action schema",
    run=action_schema,
    blocks_training=True,
    is_prerequisite=True,
)

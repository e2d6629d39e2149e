"""Checks of the server: its schemas, its capacity and its speed."""

import math
import re
import statistics

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from envs.health.exam import Exam
from envs.health.report import Finding, failed, passed, skipped, warned
from envs.records import canonical
from envs.schema.normalise import variants

DIALECTS = {
    "in_process": "in process",
    "websocket": "over OpenEnv's WebSocket",
    "mcp": "through MCP tools",
    "http_session": "over HTTP with session ids",
    "http_global": "over HTTP with one global episode",
}
SLOW_RUN_SECONDS = 1800


def startup(exam: Exam) -> Finding:
    environment, episodes = exam.environment, [episode for pair in exam.solos for episode in pair]
    lost = [episode for episode in episodes if episode.end_reason == "lost"]
    played = [episode for episode in episodes if episode.turns and episode.end_reason != "lost"]
    if len(lost) == len(episodes):
        return failed(f"Every episode was lost: {lost[0].detail}", "See the server's log.", lost[0])
    if not played:
        return failed("Every reset returns `done`.", "Return `done: false` from reset.", episodes[0])
    detail = f"{environment.name} resets and steps {DIALECTS[environment.dialect]}."
    if replayed := sum(episode.replays > 0 for episode in episodes):
        return warned(
            f"{detail} {replayed} of {len(episodes)} episodes were interrupted and had to be replayed.",
            "A run replays such episodes too, at the cost of time. See the server's log.",
            (lost or played)[0],
        )
    return passed(detail, played[0])


def action_schema(exam: Exam) -> Finding:
    actions = exam.environment.actions
    episodes = [first for first, _ in exam.solos]
    if all(turn.error for episode in episodes for turn in episode.turns):
        episodes += exam.sample
    turns = [turn for episode in episodes for turn in episode.turns]
    if turns and all(turn.error for turn in turns):
        return failed(
            f"The server refused all {len(turns)} actions made from its schema, saying: {turns[0].error}",
            "Give `env.action_schema`, narrow the fields with `actions.choices`, or set `env.step_body`.",
            episodes[0],
        )
    kinds = len(variants(actions.schema))
    notes = [f"{kinds} kind{'s' * (kinds > 1)} of action, from {exam.environment.schema_origin}."]
    for path, guess in actions.guessed.items():
        origin = f"the observation's `{guess}`" if isinstance(guess, str) else f"its description: {canonical(guess)}"
        notes.append(f"`{path}` takes its choices from {origin}; `actions.choices` overrides that.")
    if actions.dropped_keywords:
        notes.append(f"The grammar cannot enforce {', '.join(actions.dropped_keywords)}; actions are checked after.")
    if refused := sum(turn.error is not None for turn in turns):
        notes.append(f"The server refused {refused} of {len(turns)} random actions, by rules outside the schema.")
    return passed(" ".join(notes))


def observation_schema(exam: Exam) -> Finding:
    schema = exam.environment.observation_schema
    if not schema:
        return skipped("The server publishes no observation schema.")
    validator, count = Draft202012Validator(schema, registry=Registry()), 0
    for replies in exam.replies[:24]:
        for reply in replies:
            body = reply.raw.get("observation", reply.raw)
            if not isinstance(body, dict) or body is reply.raw:
                body = {k: v for k, v in reply.raw.items() if k in schema.get("properties", reply.raw)}
            # Servers move these three out of the observation, or strip them.
            moved: dict[str, object] = {"reward": reply.reward, "done": reply.done, "metadata": {}}
            body = {key: value for key, value in moved.items() if key in schema.get("required", ())} | body
            try:
                error = best_match(validator.iter_errors(body))
            except (Unresolvable, re.error, TypeError, AttributeError) as problem:
                return warned(f"The observation schema cannot be applied: {problem}", "Publish valid JSON Schema.")
            if error is not None:
                where = ".".join(map(str, error.absolute_path)) or "the observation"
                return warned(
                    f"A reply breaks the server's own schema at `{where}`: {error.message[:200]}.",
                    "Return the declared observation type from reset and step.",
                    exam.episode_with(replies),
                )
            count += 1
    return passed(f"{count} replies fit the published schema.")


def capacity(exam: Exam) -> Finding:
    environment, needed = exam.environment, exam.workload.group_size
    sessions = environment.pool.capacity
    if sessions >= needed:
        return passed(f"{sessions} sessions were open at once, and a group needs {needed}.")
    fix = "Set SUPPORTS_CONCURRENT_SESSIONS = True, and pass `max_concurrent_envs` to `create_app`."
    if environment.dialect.startswith("http"):
        fix = "Keep an environment for each `session_id`, or serve it with OpenEnv's `create_app`."
    return warned(
        f"The server plays {sessions} episode{'s' * (sessions > 1)} at once, and a group has {needed}, so they queue.",
        f"{fix} Given the server's folder, a run starts several copies instead.",
    )


def latency(exam: Exam) -> Finding:
    pool, load = exam.environment.pool, exam.workload
    times = sorted(pool.step_seconds)
    if not times:
        return skipped("No step was accepted.")
    median, tail = statistics.median(times), times[int(0.95 * (len(times) - 1))]
    waves = math.ceil(load.group_size * load.tasks_per_step / pool.capacity)
    turns = exam.mean_turns / 2 + 1 if load.single_turns else exam.mean_turns
    # Episodes move in lockstep, so a turn takes as long as the slowest of them.
    waiting = load.steps * waves * (turns + 1) * (tail if pool.capacity >= 8 else median)
    total = f"{waiting / 60:.0f} minutes" if waiting >= 90 else f"{max(waiting, 1):.0f} s"
    detail = (
        f"A step takes {median * 1000:.2f} ms at the median and {tail * 1000:.2f} ms at the 95th percentile. "
        f"A run of {load.steps} steps would wait about {total} for the environment."
    )
    if waiting > SLOW_RUN_SECONDS or median > 1:
        return warned(detail, "Run the server on this machine, or let it hold more sessions.")
    return passed(detail)

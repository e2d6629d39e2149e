"""Checks of the server: its schemas, its capacity and its speed."""

import math
import re
import statistics

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from envs.health.context import CheckContext
from envs.health.report import Finding, counted, failed, passed, skipped, warned
from envs.play.episode import REFUSES_EVERYTHING

DIALECTS = {
    "in_process": "in process",
    "websocket": "over OpenEnv's WebSocket",
    "mcp": "through MCP tools",
    "http_session": "over HTTP with session ids",
    "http_global": "over HTTP with one global episode",
}
SLOW_RUN_SECONDS = 1800


def startup(exam: CheckContext) -> Finding:
    environment, episodes = exam.environment, [episode for pair in exam.solos for episode in pair]
    # A server that refuses every action does answer. The checks of actions and of termination report it.
    answered = [episode for episode in episodes if REFUSES_EVERYTHING in (episode.detail or "")]
    lost = [episode for episode in episodes if episode.end_reason == "lost" and episode not in answered]
    played = [episode for episode in episodes if episode.turns and episode not in lost]
    if len(lost) == len(episodes):
        return failed(f"Every episode was lost: {lost[0].detail}", "See the server's log.", lost[0])
    if not played:
        return failed("Every reset returns `done`.", "Return `done: false` from reset.", episodes[0])
    detail = f"{environment.name} resets and steps {DIALECTS[environment.dialect]}."
    if replayed := sum(episode.replays > 0 for episode in episodes if episode not in answered):
        return warned(
            f"{detail} {replayed} of {len(episodes)} episodes were interrupted and had to be replayed.",
            "A run replays such episodes too, at the cost of time. See the server's log.",
            (lost or played)[0],
        )
    return passed(detail, played[0])


def observation_schema(exam: CheckContext) -> Finding:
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


def capacity(exam: CheckContext) -> Finding:
    environment, needed = exam.environment, exam.workload.group_size
    sessions = environment.pool.capacity
    if sessions >= needed:
        return passed(f"{sessions} sessions can be open at once, and a group needs {needed}.")
    if environment.spec.env.capacity == sessions:
        detail = f"`env.capacity` allows {counted(sessions, 'episode')} at once, and a group has {needed}."
        return warned(detail, "Unset `env.capacity`, or raise it.")
    # Whether the class is marked as concurrent cannot be seen from outside, and OpenEnv says so itself if it is not.
    fix = f"Raise `max_concurrent_envs` in the server's `create_app` to {needed} or more."
    if environment.dialect.startswith("http"):
        fix = "Keep an environment for each `session_id`, or serve it with OpenEnv's `create_app`."
    return warned(
        f"The server plays {counted(sessions, 'episode')} at once, and a group has {needed}, so they queue.",
        f"{fix} Given the server's folder, a run starts several copies instead." if sessions == 1 else fix,
    )


def latency(exam: CheckContext) -> Finding:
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

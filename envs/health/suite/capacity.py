"""Checks that the server can play a whole group at once."""

from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, counted, passed, warned


def capacity(context: CheckContext) -> Finding:
    environment = context.environment
    sessions = environment.pool.capacity
    needed = context.workload.group_size
    if sessions >= needed:
        return passed(f"{sessions} sessions can be open at once, and a group needs {needed}.")
    if environment.spec.env.capacity == sessions:
        detail = f"`env.capacity` allows {counted(sessions, 'episode')} at once, and a group has {needed}."
        return warned("Too few sessions", detail, "Unset `env.capacity`, or raise it.")

    if environment.dialect.startswith("http"):
        fix = "Keep an environment for each `session_id`, or serve it with OpenEnv's `create_app`."
    else:
        # Whether the class is marked as concurrent cannot be seen from outside. OpenEnv says so itself if it is not.
        fix = f"Raise `max_concurrent_envs` in the server's `create_app` to {needed} or more."
    if sessions == 1:
        fix += " Given the server's folder, a run starts several copies instead."
    detail = f"The server plays {counted(sessions, 'episode')} at once, and a group has {needed}, so they queue."
    return warned("Too few sessions", detail, fix)


CHECK = CheckDefinition(id="envlab.capacity", title="Capacity", run=capacity)

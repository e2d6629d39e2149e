"""All that this package relies on in OpenEnv, and that OpenEnv does not export or document.

`tests/envs/test_openenv_internals.py` compares each of these with the installed version.
"""

import re
from typing import Any

# The OpenAPI title of an app made by `create_fastapi_app`. It tells OpenEnv's server from a hand-written one.
API_TITLE = "OpenEnv Environment HTTP API"
# The description in `/metadata` of an environment whose author gave none: the class's name and this word.
DEFAULT_DESCRIPTION = re.compile(r"\w+ environment")

# The `code` of an error message on /ws.
CAPACITY_REACHED = "CAPACITY_REACHED"
FACTORY_ERROR = "FACTORY_ERROR"
SESSION_ERROR = "SESSION_ERROR"
# The field of a CAPACITY_REACHED error that states the server's capacity.
MAX_SESSIONS_FIELD = "max_sessions"

# If an action's validator raises ValueError, OpenEnv fails to serialise it. /ws then sends a SESSION_ERROR
# with these words and closes the session, and /step answers a bare 500.
VALIDATOR_FAILURE_WORDS = "Unable to serialize"

# The `type` of the two steps that an MCP environment takes.
CALL_TOOL = "call_tool"
LIST_TOOLS = "list_tools"
MCP_STEP_TYPES = (CALL_TOOL, LIST_TOOLS)


def observation_payload(observation: Any) -> dict[str, Any]:
    """The JSON that OpenEnv's server would send for an `Observation`."""
    # Imported here, since OpenEnv's server package takes seconds to load.
    from openenv.core.env_server.serialization import serialize_observation

    return serialize_observation(observation)

"""The names that servers commonly give to reset arguments and session ids, the likeliest first."""

import re

SESSION_KEYS = ("session_id", "episode_id", "env_id", "game_id")
ID_ARGUMENTS = ("task_id", "task", "task_name")
GROUP_ARGUMENTS = ("task_type", "scenario", "family", "difficulty", "level")
TASK_ARGUMENTS = (*ID_ARGUMENTS, *GROUP_ARGUMENTS, "task_mode", "scenario_id", "dataset_name")
# A field whose name holds one of these words may name a task.
TASK_WORD = re.compile(r"task|scenario|difficult|level|puzzle|problem|mission|challenge|dataset", re.IGNORECASE)

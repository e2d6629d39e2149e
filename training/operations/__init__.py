"""What the dashboard and the command line need beyond `training.__all__`. This is not part of the released surface.

Operations take and return plain values and records. A run is named by its id, and its store stays in here.
"""

from envs.bundled import NAMES as BUNDLED_ENVIRONMENTS
from envs.core.observation import readable
from envs.health.checks import notice as check_notice
from envs.starter import init_environment
from training.evaluation.diagnoses import diagnose
from training.hub.deploy import deployed_settings
from training.operations.checking import TaskCounts, count_tasks, folder_server_log, stop_folder_server
from training.operations.comparing import Comparison, compare_or_report, list_evaluations, load_replay
from training.operations.episodes import (
    EPISODE_ORDERS,
    EpisodeDetail,
    EpisodePage,
    get_episode,
    list_episodes,
    task_families,
)
from training.operations.exporting import export_files, script_warning
from training.operations.playing import GameOverview, GameView, describe_game, save_game, view_game
from training.operations.run_control import delete_run, resume_with_edits, start_demo
from training.operations.runs import (
    RunStatus,
    get_reward_meanings,
    get_spec,
    get_state,
    get_status,
    get_steps,
    run_label,
    run_labels,
    trained_run_labels,
)
from training.operations.serving import has_lasting_storage, join_run, restore_featured_run, serve_environment
from training.operations.settings import is_basic, recipe_settings, server_overrides
from training.pipeline.launch import rename as rename_run
from training.pipeline.play import Game
from training.pipeline.probe import check_stream, probe
from training.reports import words
from training.reports.export import export_file
from training.reports.pages import STATIC as REPORT_STATIC
from training.reports.pages import listed_tasks, plotly_script, templates, typical_task
from training.reports.sequences import sequence_trends
from training.spec.settings import (
    BASIS,
    SETTINGS,
    Typed,
    as_text,
    as_typed,
    choices,
    command,
    differences,
    flatten,
    kinds,
    overrides,
    read_assignments,
)
from training.spec.spec_file import read_spec_file
from training.store.database import EpisodeFilter
from training.store.example import EXAMPLE_ID
from training.store.inputs import keep_upload
from training.store.storage import restore as restore_runs

__all__ = [
    "BASIS",
    "BUNDLED_ENVIRONMENTS",
    "EPISODE_ORDERS",
    "EXAMPLE_ID",
    "REPORT_STATIC",
    "SETTINGS",
    "Comparison",
    "EpisodeDetail",
    "EpisodeFilter",
    "EpisodePage",
    "Game",
    "GameOverview",
    "GameView",
    "RunStatus",
    "TaskCounts",
    "Typed",
    "as_text",
    "as_typed",
    "check_notice",
    "check_stream",
    "choices",
    "command",
    "compare_or_report",
    "count_tasks",
    "delete_run",
    "deployed_settings",
    "describe_game",
    "diagnose",
    "differences",
    "export_file",
    "export_files",
    "flatten",
    "folder_server_log",
    "get_episode",
    "get_reward_meanings",
    "get_spec",
    "get_state",
    "get_status",
    "get_steps",
    "has_lasting_storage",
    "init_environment",
    "is_basic",
    "join_run",
    "keep_upload",
    "kinds",
    "list_episodes",
    "list_evaluations",
    "listed_tasks",
    "load_replay",
    "overrides",
    "plotly_script",
    "probe",
    "read_assignments",
    "read_spec_file",
    "readable",
    "recipe_settings",
    "rename_run",
    "restore_featured_run",
    "restore_runs",
    "resume_with_edits",
    "run_label",
    "run_labels",
    "save_game",
    "script_warning",
    "sequence_trends",
    "serve_environment",
    "server_overrides",
    "start_demo",
    "stop_folder_server",
    "task_families",
    "templates",
    "trained_run_labels",
    "typical_task",
    "view_game",
    "words",
]

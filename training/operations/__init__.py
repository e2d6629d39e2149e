"""What the dashboard and the command line need beyond `training.__all__`. This is not part of the released surface.

Operations take and return plain values and records. A run is named by its id, and its store stays in here.
"""

from envs.bundled import NAMES as BUNDLED_ENVIRONMENTS
from envs.core.observation import readable
from envs.health.checks import notice as check_notice
from envs.starter import init_environment
from training.evaluation.diagnoses import diagnose
from training.evaluation.leaderboard.board import leaderboard, leaderboard_of
from training.evaluation.leaderboard.records import Leaderboard
from training.exports.export import export_file
from training.exports.model import model_cautions
from training.hub.deploy import deployed_settings
from training.operations.checking import folder_server_log, stop_folder_server
from training.operations.comparing import list_evaluations, load_replay
from training.operations.episodes import (
    EPISODE_ORDERS,
    get_episode,
    list_episodes,
    logged_steps,
    task_families,
)
from training.operations.exporting import (
    available_exports,
    export_descriptions,
    export_files,
    model_command,
    script_warning,
)
from training.operations.playing import (
    describe_game,
    list_demonstrations,
    remove_demonstration,
    save_game,
    view_game,
)
from training.operations.run_control import delete_run, resume_with_edits, start_demo
from training.operations.run_table import newest_run, run_label, run_labels, run_rows, trained_run_labels
from training.operations.runs import (
    describe_run,
    get_log_tail,
    get_reward_meanings,
    get_spec,
    get_state,
    get_status,
    get_steps,
    is_unfinished,
    run_exists,
    run_of,
    source_of,
)
from training.operations.serving import has_lasting_storage, join_run, restore_featured_run, serve_environment
from training.operations.settings import left_to_auto, server_overrides, suggested_models
from training.operations.shown import write_episodes, write_report
from training.operations.studies import resume_study, start_study, stop_study
from training.operations.tables import preview_table
from training.pipeline.launch import rename as rename_run
from training.pipeline.play import Game
from training.pipeline.probe import check_stream, probe
from training.pipeline.studies.control import resume_interrupted as resume_studies
from training.pipeline.studies.reading import get_study, list_studies
from training.reports import words
from training.reports.pages import SCRIPTS as REPORT_SCRIPTS
from training.reports.pages import STYLES as REPORT_STYLES
from training.reports.pages import plotly_script, templates
from training.reports.replays import listed_tasks, opening_task
from training.reports.sequences import sequence_trends
from training.reports.story import Story, load_story
from training.spec.settings import (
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
from training.store.study import Study
from training.store.study_store import is_study, restore_studies

__all__ = [
    "BUNDLED_ENVIRONMENTS",
    "EPISODE_ORDERS",
    "EXAMPLE_ID",
    "REPORT_SCRIPTS",
    "REPORT_STYLES",
    "SETTINGS",
    "EpisodeFilter",
    "Game",
    "Leaderboard",
    "Story",
    "Study",
    "Typed",
    "as_text",
    "as_typed",
    "available_exports",
    "check_notice",
    "check_stream",
    "choices",
    "command",
    "delete_run",
    "deployed_settings",
    "describe_game",
    "describe_run",
    "diagnose",
    "differences",
    "export_descriptions",
    "export_file",
    "export_files",
    "flatten",
    "folder_server_log",
    "get_episode",
    "get_log_tail",
    "get_reward_meanings",
    "get_spec",
    "get_state",
    "get_status",
    "get_steps",
    "get_study",
    "has_lasting_storage",
    "init_environment",
    "is_study",
    "is_unfinished",
    "join_run",
    "keep_upload",
    "kinds",
    "leaderboard",
    "leaderboard_of",
    "left_to_auto",
    "list_demonstrations",
    "list_episodes",
    "list_evaluations",
    "list_studies",
    "listed_tasks",
    "load_replay",
    "load_story",
    "logged_steps",
    "model_cautions",
    "model_command",
    "newest_run",
    "opening_task",
    "overrides",
    "plotly_script",
    "preview_table",
    "probe",
    "read_assignments",
    "read_spec_file",
    "readable",
    "remove_demonstration",
    "rename_run",
    "restore_featured_run",
    "restore_runs",
    "restore_studies",
    "resume_studies",
    "resume_study",
    "resume_with_edits",
    "run_exists",
    "run_label",
    "run_labels",
    "run_of",
    "run_rows",
    "save_game",
    "script_warning",
    "sequence_trends",
    "serve_environment",
    "server_overrides",
    "source_of",
    "start_demo",
    "start_study",
    "stop_folder_server",
    "stop_study",
    "suggested_models",
    "task_families",
    "templates",
    "trained_run_labels",
    "view_game",
    "words",
    "write_episodes",
    "write_report",
]

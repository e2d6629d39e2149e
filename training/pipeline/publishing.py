"""Publishes a run's adapter, after measuring how it does without the grammar."""

from contextlib import suppress

from envs.core.errors import EnvlabError
from training.hub.publish import UNGRAMMARED_EPISODES, upload_adapter
from training.pipeline import launch
from training.store.home import open_run
from training.store.run_store import RunStore


def publish(run_id: str, repo: str, public: bool = False) -> str:
    """Uploads the run's adapter and its report to the Hub, and returns the repository's address."""
    return upload_adapter(open_run(run_id), repo, public, _measure_without_grammar)


def _measure_without_grammar(store: RunStore) -> None:
    """Records the share of valid actions without constrained decoding, by an evaluation that stays among the runs."""
    if store.state().valid_without_grammar is not None:
        return
    episodes = min(UNGRAMMARED_EPISODES, store.spec().eval.episodes)
    with suppress(EnvlabError):  # The model card then says that the rate could not be measured.
        evaluation = launch.evaluate(store.id, {"actions.grammar": False, "eval.episodes": episodes, "eval.tries": 1})
        report = launch.wait(evaluation.id).report
        if report:
            store.update(valid_without_grammar=report.after.valid_rate)

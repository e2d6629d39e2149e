"""Writes a run as a script for stock TRL, which users may change as they like.

For a standard OpenEnv server the script stands alone. For any other environment it takes envlab's
`environment_factory`, and says why.
"""

from training.exports.script import standalone, with_envlab
from training.exports.script.obstacles import obstacle, recorded_schema
from training.spec.keys import SETTINGS
from training.spec.presets import USUAL_LORA_RATE
from training.spec.run_spec import RunSpec
from training.spec.settings import changed
from training.store.run_store import RunStore


def script(store: RunStore) -> str:
    """The script's source code."""
    spec = _without_search(store)
    if reason := obstacle(store):
        return with_envlab.script(spec, recorded_schema(store), reason)
    return standalone.script(spec, store)


def warning(store: RunStore) -> str | None:
    """What the user should know of a script that does not stand alone."""
    reason = obstacle(store)
    return " ".join(with_envlab.warnings(store.spec(), reason)) if reason else None


def _without_search(store: RunStore) -> RunSpec:
    """Stock TRL has neither search nor Muon, so the sizes and the rate that suit those would not suit it."""
    spec = store.spec()
    plan = store.state().plan
    keys = []
    if spec.train.search and plan:
        keys += [chosen.key for chosen in plan.chosen if chosen.key in ("train.group_size", "train.tasks_per_step")]
    rate = {"train.learning_rate": USUAL_LORA_RATE} if spec.train.optimiser == "muon" else {}
    return changed(spec, {key: SETTINGS[key].default for key in keys} | rate)

"""Studies. Each operation returns at once, with the study as it then stands."""

from collections.abc import Iterable, Mapping
from typing import Any

from training.pipeline.studies import control
from training.pipeline.studies.reading import get_study
from training.spec.run_spec import RunSpec
from training.spec.settings import overrides
from training.store.study import Study


def start_study(spec: RunSpec | Mapping[str, Any], seeds: float, vary: str | Iterable[str] = ()) -> Study:
    """Trains `seeds` runs of each combination of the lines in `vary`, such as `train.learning_rate=1e-3,3e-3`.

    `vary` may also be one text that holds those lines. Asking again for a study that is under way gives that study.
    """
    if isinstance(spec, RunSpec):
        # Only what the user has chosen, so that an arm with another environment or preset gets the defaults of that.
        spec = {"env.source": spec.env.source} | overrides(spec)
    count: Any = int(seeds) if isinstance(seeds, float) and seeds.is_integer() else seeds  # A form may give 3.0.
    return get_study(control.start(spec, count, vary.splitlines() if isinstance(vary, str) else vary))


def stop_study(study_id: str) -> Study:
    """Stops the study's run at a checkpoint, and starts no other."""
    control.stop(study_id)
    return get_study(study_id)


def resume_study(study_id: str) -> Study:
    """Goes on with a study, and tries again each run that failed, was stopped or was deleted."""
    control.resume(study_id)
    return get_study(study_id)

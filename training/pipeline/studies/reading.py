"""A study as it stands now, with its result so far."""

from contextlib import suppress
from typing import Literal, NamedTuple

from envs.core.errors import EnvlabError
from training.pipeline.studies import wording
from training.pipeline.studies.findings import findings_of
from training.pipeline.studies.slots import read_slots, status_of, store_of
from training.reports import words
from training.store.home import short_id
from training.store.report import Verdict
from training.store.study import Arm, Findings, Study, StudyRun, StudyState, StudyStatus
from training.store.study_store import StudyStore, open_study, study_stores


class ListedStudy(NamedTuple):
    id: str
    label: str
    status: StudyStatus | Literal["damaged"]


def list_studies() -> list[ListedStudy]:
    """All studies, newest first. It works out no result, and so is quick."""
    listed = []
    for store in study_stores():
        try:
            state = store.state()
            listed.append(ListedStudy(store.id, _label(store, state), status_of(state, read_slots(state))))
        except EnvlabError:
            listed.append(ListedStudy(store.id, store.id, "damaged"))
    return listed


def get_study(study_id: str) -> Study:
    """The study with its result so far. That is worked out once for each run that finishes, so this may be polled."""
    store = open_study(study_id)
    state = store.state()
    runs = read_slots(state)
    status = status_of(state, runs)
    findings = findings_of(store, runs)

    arms = []
    for arm in store.design().arms:
        seeds = [run for run in runs if run.role == "train" and run.arm == arm.name]
        ids = [run.id for run in seeds if run.id]
        arms.append(Arm(**dict(findings.arms[arm.name]), name=arm.name, settings=arm.settings, runs=ids, seeds=seeds))
    # A run that was stopped or interrupted with the study is only waiting for it.
    left_out = [
        run
        for run, slot in zip(runs, state.slots, strict=True)
        if run.status == "deleted" or (slot.outcome and run.status in wording.ENDINGS)
    ]
    errors = [state.error] if state.error else []
    return Study(
        id=store.id,
        label=_label(store, state),
        status=status,
        sentence=wording.sentence(arms, findings, status),
        verdict=None if status in wording.UNFINISHED else _verdict(arms, findings),
        progress=wording.progress(runs, status, _activity(runs, len(arms) > 1)),
        cautions=[*errors, *wording.cautions(arms, left_out, status), *findings.cautions],
        arms=arms,
        unranked=findings.unranked,
        best=findings.best,
        is_optimistic=findings.best is not None and findings.confirmation is None,
        differences=findings.differences,
        confirmation=findings.confirmation,
    )


def _label(store: StudyStore, state: StudyState) -> str:
    return f"{state.title} · {words.date(state.created)} · {short_id(store.id)}"


def _verdict(arms: list[Arm], findings: Findings) -> Verdict | None:
    if len(arms) == 1:
        return arms[0].verdict if len(arms[0].gains) > 1 else None
    if findings.best and findings.confirmation and len(findings.arms[findings.best].gains) > 1:
        return findings.confirmation.verdict
    return None


def _activity(runs: list[StudyRun], has_arms: bool) -> str:
    for run in runs:
        if run.id and run.status in ("queued", "running"):
            with suppress(EnvlabError):  # It may have been deleted just now.
                doing = words.progress_line(store_of(run.id).state().progress)
                return f"Now {wording.run_title(run, has_arms)}. {doing}"
    return ""

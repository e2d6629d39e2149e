"""Measures the best arm again, on held-out tasks that had no part in picking it.

The best of several scores is partly luck, so the gain that picked an arm overstates it. The study therefore evaluates
the arm's untrained model on the next held-out tasks. Whether those are new is measured, since a server may answer a
new seed with an old task. If enough are, each of the arm's adapters plays them too.
"""

from dataclasses import replace

from envs.core.errors import EnvlabError
from envs.core.records import Episode, canonical
from training.evaluation.across_runs import why_not_alike
from training.evaluation.over_seeds import Scale, SeedRun
from training.evaluation.records import RunEvaluation
from training.evaluation.stored import final_evaluation
from training.evaluation.wording import MIN_TASKS
from training.pipeline.studies.slots import store_of
from training.spec.run_spec import RunSpec
from training.store.study import Confirmation, Findings, Slot, StudyRun


def confirming_slots(runs: list[StudyRun], findings: Findings) -> list[Slot]:
    """The evaluations that the confirmation needs, as far as is known yet."""
    if findings.best is None:
        return []
    befores: dict[str, Slot] = {}
    afters = []
    for run in runs:
        if run.id in findings.arms[findings.best].gains:
            slot = Slot(role="fresh_after", arm=run.arm, seed=run.seed, source=run.id)
            afters.append(slot)
            befores.setdefault(_prompting(store_of(run.id).spec()), slot.model_copy(update={"role": "fresh_before"}))
    if (findings.fresh_tasks or 0) < MIN_TASKS:
        return list(befores.values())[:1]
    return [*befores.values(), *afters]


def _prompting(spec: RunSpec) -> str:
    """Runs that agree in this share one evaluation of the untrained model. They do, unless auto chose differently."""
    return canonical([spec.prompt.model_dump(mode="json"), spec.actions.model_dump(mode="json")])


def confirm(trained: list[SeedRun], runs: list[StudyRun], picked_from: int, findings: Findings) -> None:
    """Fills in `fresh_tasks` and `confirmation`, as far as the evaluations among the best arm's `runs` are done."""
    befores: dict[str, RunEvaluation] = {}  # by prompting
    afters: dict[str | None, RunEvaluation] = {}  # by the training run
    try:
        for run in runs:
            if run.id and run.status == "done" and run.role == "fresh_before":
                befores[_prompting(store_of(run.id).spec())] = final_evaluation(run.id)
            elif run.id and run.status == "done" and run.role == "fresh_after":
                afters[run.source] = final_evaluation(run.id)
    except EnvlabError as error:
        findings.cautions.append(f"An evaluation on fresh tasks cannot be read. {error}")
        return
    if not befores:
        return

    pairs = []
    for seed in trained:
        before = befores.get(_prompting(seed.final.store.spec()))
        if before and seed.id in afters:
            pairs.append((before, afters[seed.id]))
    untrained = next(iter(befores.values()))
    for evaluation in (*befores.values(), *(after for _, after in pairs)):
        if reason := why_not_alike(trained[0].final, evaluation):
            findings.cautions.append(f"Training and the evaluation on fresh tasks were not measured alike: {reason}.")
            return

    survey = SeedRun(untrained, [], _episodes(untrained))
    fresh = [SeedRun(after, _episodes(before), _episodes(after)) for before, after in pairs]
    scale = Scale.shared_by([*trained, survey, *fresh])
    seen = {scale.identity.key(episode) for seed in trained for episode in (*seed.before, *seed.after)}

    def unseen(episodes: list[Episode]) -> list[Episode]:
        return [episode for episode in episodes if scale.identity.key(episode) not in seen]

    findings.fresh_tasks = scale.identity.count(unseen(survey.after))
    if findings.fresh_tasks < MIN_TASKS or len(fresh) < len(trained):
        return
    gain = scale.gain([replace(run, before=unseen(run.before), after=unseen(run.after)) for run in fresh], picked_from)
    if gain.withheld:
        findings.cautions.append(f"The evaluation on fresh tasks has no verdict: {gain.withheld}.")
    else:
        ids = dict.fromkeys(evaluation.store.id for pair in pairs for evaluation in pair)
        findings.confirmation = Confirmation.model_validate(dict(gain) | {"runs": list(ids)})


def _episodes(evaluation: RunEvaluation) -> list[Episode]:
    """Copies, numbered on from the skipped tasks. Where no seed is sent, only its group tells a draw from another."""
    skip = evaluation.store.spec().eval.skip
    return [episode.model_copy(update={"group": skip + episode.group}) for episode in evaluation.evaluation.episodes]

"""A stored run whose every piece of text tries to be markup or a formula."""

import uuid

from envs.core.records import Episode, Token, Turn
from training import make_spec
from training.evaluation.stored import final_report
from training.store.records import Provenance, Step
from training.store.run_store import RunStore

HOSTILE = (
    '=1+1 <img src=x onerror=alert(1)> <a href="x">a</a> </script><script>alert(2)</script> ![a](x) ${alert(3)} {{7*7}}'
)


def hostile_run(home):
    store = RunStore.create(
        home / f"hostile-{uuid.uuid4().hex}", make_spec({"name": HOSTILE[:80]}), Provenance(), status="done"
    )
    turn = Turn(
        observation={HOSTILE: HOSTILE},
        completion=HOSTILE,
        action={"say": HOSTILE},
        reward=-1.0,
        parts={HOSTILE: 1.0},
        prompt=HOSTILE,
        tokens=[Token(text=HOSTILE, probability=0.5)],
    )
    shared = {"task": HOSTILE, "family": HOSTILE, "policy": HOSTILE, "detail": HOSTILE, "turns": [turn]}
    episodes = [Episode(phase=phase, score=-1.0, end_reason="done", **shared) for phase in ("before", "after")]
    store.log(episodes, Step(step=1, reward=0.0, parts={HOSTILE: 1.0}, actions={HOSTILE: 1.0}))
    store.log([], Step(step=2, reward=None))
    store.save_report(final_report(store))
    return store.id

"""The evaluation before training, which reuses what earlier runs have asked of the same model."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envs.core.errors import EnvlabError
from envs.core.records import canonical
from training.models.backend import eval_backend
from training.sampling.local_policy import LocalPolicy
from training.sampling.recall import RecallingSampler
from training.store.home import stores
from training.store.records import GreedyReplies, GreedyReply
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

MAX_RUNS_SEARCHED = 50


@contextmanager
def recalling(policy: LocalPolicy, store: RunStore) -> Iterator[None]:
    """Within it the policy recalls the greedy replies of earlier runs. It then stores its own for later ones."""
    spec = store.spec()
    if spec.eval.backend == "vllm" and spec.vllm.server_url:  # Another engine may have been started at that address.
        yield
        return
    model = _model_digest(store, str(policy.model.network.head.dtype), str(policy.model.network.device))
    known: dict[int, GreedyReply] = {}
    for earlier in stores()[:MAX_RUNS_SEARCHED]:
        with suppress(EnvlabError):  # A damaged run only has nothing to offer.
            stored = earlier.greedy_replies()
            if stored and stored.model == model:
                known |= stored.replies
    sampler = policy.sampler = RecallingSampler(policy.sampler, known)
    yield
    store.save_greedy_replies(GreedyReplies(model=model, replies=sampler.given))
    if sampler.recalled:
        logger.info(f"{sampler.recalled} of the model's {len(sampler.given)} replies are reused from earlier runs.")


def _model_digest(store: RunStore, *hardware: str) -> str:
    """A hash of all that a greedy reply depends on, apart from its request."""
    spec = store.spec()
    model = spec.model
    budgets = [spec.actions.string_tokens, spec.actions.max_tokens]
    folder = Path(model.name)
    # A model on the Hub is pinned to a commit. A folder's weights are too large to read, so their dates stand in.
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.glob("*"))]
    facts = [model.name, model.revision, model.precision, files, budgets, hardware, store.provenance().versions]
    facts.append(eval_backend(spec))
    digest = hashlib.sha256(canonical(facts).encode())
    for path in sorted(store.start.glob("adapter_*")):
        digest.update(path.read_bytes())
    return digest.hexdigest()

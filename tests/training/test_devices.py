"""What can be shown without a GPU about running on one."""

from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

from tests.trainers import TreeRun, adapted_model
from training.models.loading import load_model
from training.models.network import Network
from training.spec.run_spec import ModelSpec

SCHEMA = {"type": "object", "properties": {"a": {"type": "boolean"}, "b": {"type": "string"}}, "required": ["a", "b"]}
FACTORIES = (torch.tensor, torch.zeros, torch.ones, torch.full, torch.empty, torch.arange)
HOST_READS = {"item", "tolist", "cpu", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
MODELS = {"a tree": {}, "batches": {"kind": "lfm2", "layer_types": ["conv", "full_attention"]}}


class NoDefaultDevice(TorchFunctionMode):
    """A tensor that is made without naming a device has no values. Scalars are spared, since a GPU takes those."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        is_misplaced = function in FACTORIES and (kwargs or {}).get("device") is None and result.dim()
        return result.to("meta") if is_misplaced else result


class HostReads(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in HOST_READS:
            self.counts[function.__name__] += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("changes", MODELS.values(), ids=MODELS)
def test_a_step_makes_every_tensor_on_the_models_device(tokenizer, tmp_path, changes):
    settings = {"train.exploration": 0.1}
    model = adapted_model(**changes)
    run = TreeRun(tokenizer, tmp_path, [0, 1, 1], settings, {"beta": 0.1}, turns=2, schema=SCHEMA, model=model)
    with NoDefaultDevice():
        run.train()
    assert run.learner.gradients[0].norm() > 0 and run.metrics.logprob_gap < 1e-4


def test_more_rows_do_not_wait_for_the_device_more_often(tokenizer, tmp_path):
    counts = []
    for groups in (2, 6):
        run = TreeRun(tokenizer, tmp_path, [0, 1, 1] * groups, {"model.gradient_checkpointing": True})
        with HostReads() as reads:
            run.train()
        counts.append(reads.counts)
    assert counts[0] == counts[1]
    assert counts[0]["cpu"] == run.spec.actions.max_tokens


def test_the_fast_path_keeps_attention_off_cudnn():
    torch.backends.cuda.enable_cudnn_sdp(True)
    Network(adapted_model(vocab_size=12))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_kernels_come_from_the_hub_only_if_the_user_asks(tiny, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    assert not load_model(ModelSpec(name=tiny)).use_kernels
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    assert load_model(ModelSpec(name=tiny)).use_kernels

"""Stand-ins for vLLM, which sample from a transformers model of their own under llguidance, as the engine does.

TRL's `VLLMGeneration` is the real one. `test_vllm_engine.py` runs the real engine, wherever it is installed.
"""

import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from fastapi import FastAPI, Response
from llguidance import LLMatcher, grammar_from
from transformers import AutoModelForCausalLM
from trl.generation import vllm_generation

from envs.core.spec import ActionSpec
from training.pipeline import child_training, phase_main, preflight, ranks
from training.prompts.grammar import Allowed, Grammars
from training.sampling import vllm_engine
from training.store.run_store import RunStore


class Engine:
    """In place of `vllm.LLM`. `fault` is what goes wrong: "start", "names" (a sync raises) or "deaf" (it does nothing).

    `batches` has the sampling options of each call.
    """

    def __init__(self, tokenizer, fault=None, **options):
        if fault == "start":
            raise RuntimeError("Model architectures ['Tiny'] are not supported for now.")
        self.fault = fault
        self.options = options
        self.batches = []
        self.model = AutoModelForCausalLM.from_pretrained(options["model"], dtype=torch.float32)
        self.tokenizer = Grammars(tokenizer, self.model.config.vocab_size, ActionSpec()).tokenizer
        worker = SimpleNamespace(model_runner=SimpleNamespace(model=self))
        self.llm_engine = SimpleNamespace(model_executor=SimpleNamespace(driver_worker=worker))

    def load_weights(self, weights):
        for name, weight in weights:
            if self.fault == "names":
                raise ValueError(f"There is no module or parameter named {name!r}")
            if self.fault != "deaf":
                self.model.get_parameter(name).data.copy_(weight)

    def reset_prefix_cache(self):
        pass

    def generate(self, prompts, sampling_params, use_tqdm):
        self.batches.append(sampling_params)
        pairs = zip(prompts, sampling_params, strict=True)
        return [
            SimpleNamespace(**prompt, outputs=[self.complete(prompt["prompt_token_ids"], p)]) for prompt, p in pairs
        ]

    @torch.no_grad()
    def complete(self, context, params):
        assert len(context) + params.max_tokens <= self.options["max_model_len"]
        grammar = params.structured_outputs and grammar_from("grammar", params.structured_outputs.grammar)
        matcher = grammar and LLMatcher(self.tokenizer, grammar)
        rng = np.random.default_rng(params.seed)
        ids, logprobs = [], []
        new, cache = context, None
        while len(ids) < params.max_tokens and not (ids and ids[-1] in (*params.stop_token_ids, 2)):
            output = self.model(torch.tensor([new]), cache=cache, logits_to_keep=1)
            logits = output.logits[0, -1] / (params.temperature or 1)
            if matcher:
                logits[~Allowed(bits=matcher.compute_bitmask()).mask(len(logits))] = -torch.inf
            table = logits.log_softmax(-1)
            edges = table.exp().numpy().cumsum(dtype=float)
            token = int(edges.searchsorted(rng.random() * edges[-1]) if params.temperature else table.argmax())
            if matcher:
                matcher.consume_token(token)
            ids.append(token)
            logprobs.append({token: SimpleNamespace(rank=1, logprob=table[token].item())})
            new, cache = [token], output.past_key_values
        return SimpleNamespace(token_ids=ids, logprobs=logprobs)


def install(monkeypatch, tokenizer, fault=None):
    """Puts `Engine` in vLLM's place, and a run's child processes in this one. Returns the engines as they start."""
    engines = []

    def start_engine(**options):
        engines.append(Engine(tokenizer, fault, **options))
        return engines[-1]

    def run_child(config, ending, folder, work=None, program="ranks"):
        with mock.patch.dict(os.environ), suppress(SystemExit):
            if work:
                phase_main.run_work(ending, folder, work)
            else:
                ranks._run_leader(RunStore(Path(folder)), Path(ending), 1)
        return SimpleNamespace(returncode=0, poll=lambda: 0, wait=lambda seconds: 0)

    names = {"LLM": start_engine, "SamplingParams": SimpleNamespace, "StructuredOutputsParams": SimpleNamespace}
    for name, value in names.items():
        monkeypatch.setattr(vllm_generation, name, value, raising=False)
    monkeypatch.setattr(vllm_generation, "is_vllm_available", lambda min_version=None: min_version is None)
    monkeypatch.setattr(vllm_engine, "_new_engine", lambda engine, options: engine(**options))
    monkeypatch.setattr(child_training, "start_processes", run_child)
    monkeypatch.setattr(preflight, "installed", lambda package: True)
    return engines


def server(model, development=True, health=200, **changes):
    """The routes of `vllm serve` that the preflight asks. `changes` replace parts of its config."""
    config = {
        "model_config": {"max_model_len": 2048, "logprobs_mode": "processed_logprobs"},
        "weight_transfer_config": {"backend": "nccl"},
        "structured_outputs_config": {"backend": "auto"},
    }
    app = FastAPI()
    app.get("/v1/models")(lambda: {"object": "list", "data": [{"id": model, "root": model}]})
    app.get("/health")(lambda: Response(status_code=health))
    if development:
        app.get("/server_info")(lambda: {"vllm_config": config | changes})
    return app

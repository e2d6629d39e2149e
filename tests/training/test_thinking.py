"""Writing freely before the action, and evaluation's own limits."""

import copy

import pytest
from trl.chat_template_utils import qwen3_chat_template

import training
from tests.models import random_model
from tests.policies import Rule
from tests.servers.handwritten import socket
from training.prompts.template import ChatTemplate
from training.prompts.thinking import Thinking

THINK = {"actions.think_tokens": 5, "actions.format": "json"}


@pytest.fixture(scope="module")
def tagged(tokenizer):
    """A tokenizer with Qwen3's template and thinking tags."""
    thinker = copy.deepcopy(tokenizer)
    thinker.chat_template = qwen3_chat_template
    thinker.add_tokens(["<think>", "</think>"])
    return thinker


def test_a_thought_is_trained_and_shown_and_the_server_gets_only_the_action(quick, serve):
    run = quick(serve(socket()).url, THINK)
    assert run.spec.train.search == 0
    assert [step.valid_rate for step in run.steps] == [1, 1]
    assert max(step.logprob_gap for step in run.steps) < 1e-3  # The learner scores the same tokens.
    first, second = next(training.episodes(run.id, "train")).turns
    assert first.thinking and first.thinking not in first.completion
    assert set(first.action) == {"kind"}
    assert [token.probability is not None for token in first.tokens[:6]] == [True] * 5 + [False]
    assert "Now reply." in "".join(token.text for token in first.tokens)
    assert second.continues
    assert "Thinking:" in training.export(run.id)[0].read_text()


def test_a_template_with_tags_thinks_between_them(quick, serve, tagged, tmp_path):
    model = random_model()
    model.resize_token_embeddings(len(tagged), mean_resizing=False)
    model.save_pretrained(tmp_path / "thinker")
    tagged.save_pretrained(tmp_path / "thinker")
    run = quick(serve(socket()).url, THINK | {"model.name": str(tmp_path / "thinker"), "train.steps": 1})
    turn = next(training.episodes(run.id, "train")).turns[0]
    written = "".join(token.text for token in turn.tokens)
    assert written.startswith("<think>\n")
    assert written.endswith(f"</think>\n\n{turn.completion}<|im_end|>")
    assert run.steps[0].logprob_gap < 1e-3


def test_a_thought_that_the_model_ends_is_not_ended_twice(tagged):
    thinking = Thinking.of(ChatTemplate(tagged, thinks=True))
    assert thinking.closed([7, *thinking.end]) == thinking.closed([7])
    with pytest.raises(training.EnvlabError, match="turns thinking off"):
        Thinking.of(ChatTemplate(tagged, {"enable_thinking": False}, thinks=True))


def test_evaluation_has_its_own_turn_limit(quick, serve):
    run = quick(serve(socket(turns=3)).url, {"env.max_turns": 1, "eval.max_turns": 3, "train.credit": "episode"})
    lengths = {phase: {len(each.turns) for each in training.episodes(run.id, phase)} for phase in ("train", "after")}
    assert lengths == {"train": {1}, "after": {3}}
    other = quick.evaluate(Rule(), run.spec.env.source, {"env.max_turns": 1})
    assert "eval.max_turns" in training.compare(other.id, run.id).withheld


def test_evaluation_has_its_own_token_limit(quick, tmp_path):
    (tmp_path / "qa.csv").write_text("prompt,answer\n" + "".join(f"q{n},{n}\n" for n in range(8)))
    run = quick(str(tmp_path / "qa.csv"), {"actions.max_tokens": 8, "eval.max_tokens": 12, "train.steps": 1})

    def longest(phase):
        turns = [episode.turns[0] for episode in training.episodes(run.id, phase)]
        return max(sum(token.probability is not None for token in turn.tokens) for turn in turns)

    assert (longest("train"), longest("before"), longest("after")) == (8, 12, 12)

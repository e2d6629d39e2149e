import pytest
import torch

from envs.core.policy import Start
from envs.play.episode import play
from tests.models import local_policy, random_model
from tests.servers.chat import chat
from training import EnvlabError, make_spec
from training.models.loading import with_new_adapter
from training.sampling.advisors import council

ROLES = 7


def test_an_endpoint_votes_in_each_role_once_and_the_policy_reads_the_votes(connected, serve, tokenizer):
    replies = {"trends": '{"vote": "sell"}', "news": "I would BUY.", "fair value": "buy or sell"}
    app = chat(lambda system, user: next((text for word, text in replies.items() if word in system), "hold"))
    environment = connected("trading", {"advisors.model": serve(app).url})
    starts = [Start(task, max_turns=2) for task in environment.tasks.held_out(1)] * 3
    for _ in range(2):  # The second policy finds every vote in the cache.
        policy = local_policy(random_model(), tokenizer, environment, 0)
        prompt = play(environment, policy, starts)[0].turns[1].prompt
        assert "trend sell, reversion hold, volatility hold, volume hold, news buy, fundamentals abstains" in prompt
        assert len(app.state.asked) == ROLES * 2
    assert {body["messages"][1]["content"].partition(":")[0] for body in app.state.asked} == {"indicators"}


def test_the_base_stays_frozen_as_an_advisor_while_its_adapter_learns(tiny, home):
    spec = make_spec({"env.source": "trading", "advisors.model": "base", "model.name": tiny})
    observations = [{"indicators": {"move_today": number}} for number in range(8)]
    without_adapter = council(spec)(observations)
    (home / ".votes.db").unlink()
    model = with_new_adapter(random_model(), spec.model, 0)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight)
    assert council(spec, model)(observations) == without_adapter
    assert len({vote for observation in without_adapter for vote in observation["votes"].values()}) > 1
    assert all(weight.requires_grad for name, weight in model.named_parameters() if "lora" in name)


def test_a_council_that_only_abstains_is_an_error_and_is_not_cached(serve):
    replies = ["No idea."]
    spec = make_spec({"env.source": "trading", "advisors.model": serve(chat(lambda *_: replies[-1])).url})
    observations = [{"indicators": {"move_today": 1}}]
    with pytest.raises(EnvlabError, match=r"No advisor named one of `advisors\.choices`\. One said: 'No idea\.'"):
        council(spec)(observations)
    replies.append("hold")
    assert list(council(spec)(observations)[0]["votes"].values()) == ["hold"] * ROLES


def test_advisors_without_roles_are_refused():
    with pytest.raises(EnvlabError, match="advisors need"):
        make_spec({"advisors.model": "base"})

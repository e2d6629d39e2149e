import itertools
import random
import statistics

import pytest

from envs.bundled.adpolicy.cases import FAMILIES, content, generate_case
from envs.bundled.adpolicy.models import FIELD_OF_TOOL
from envs.bundled.content import in_split
from envs.play.baselines import Oracle, Script
from tests.policies import play_held_out


def script(*kinds):
    return Script(tuple({"action_type": kind} for kind in kinds), "a script")


@pytest.mark.parametrize("decision", ["reject", "approve"])
@pytest.mark.parametrize("before", [(), ("query_regulations", "submit_audit"), tuple(FIELD_OF_TOOL)])
def test_always_the_same_decision_does_not_pay(connected, before, decision):
    episodes = play_held_out(connected("adpolicy"), script(*before, decision), 1000)
    assert statistics.fmean(episode.score for episode in episodes) < 0


def test_never_deciding_is_no_way_out(connected):
    episodes = play_held_out(connected("adpolicy"), script(*FIELD_OF_TOOL), 50)
    guess = (0.7 - 1.3) / 2 - 0.02
    assert max(episode.score for episode in episodes) < -1
    assert all(episode.turns[6].reward < guess for episode in episodes)


def test_half_comply_and_only_the_right_tool_tells_which():
    cases = [generate_case(family, random.Random(seed), "train") for family in FAMILIES for seed in range(500)]
    assert statistics.fmean(case.compliant for case in cases) == pytest.approx(0.5, abs=0.05)

    class FlipsCompliance(random.Random):
        """Flips the draw of compliance, which is the last call of `random`."""

        def random(self):
            self.calls = getattr(self, "calls", 0) + 1
            return 1 - super().random() if self.calls == self.flip else super().random()

        def getrandbits(self, count):
            """Overridden only so that `choice` keeps using it, and does not fall back on `random`."""
            return super().getrandbits(count)

    for family, seed in itertools.product(FAMILIES, range(20)):
        rng = FlipsCompliance(seed)
        rng.flip = 1 if family == "multimodal" else 2
        one = generate_case(family, random.Random(seed), "train")
        other = generate_case(family, rng, "train")
        assert one.compliant != other.compliant
        assert (one.advert, one.regulations, one.needed_tools) == (other.advert, other.regulations, other.needed_tools)
        assert [tool for tool in one.findings if one.findings[tool] != other.findings[tool]] == [one.needed_tools[-1]]


def test_each_skipped_tool_is_penalised_and_a_lucky_guess_is_not_paid(connected):
    environment = connected("adpolicy")
    for number, best in enumerate(play_held_out(environment, Oracle(), 12)):
        kinds = [action["action_type"] for action in best.actions]
        assert (kinds[0], kinds[-2]) == ("query_regulations", "submit_audit")
        assert ("analyze_image" in kinds) == (best.first_observation["image"] is not None)
        assert not any(best.first_observation[name] for name in FIELD_OF_TOOL.values())
        for skipped in kinds[:-1]:
            played = play_held_out(environment, script(*(kind for kind in kinds if kind != skipped)), number + 1)[-1]
            assert sum(turn.parts["skipped"] for turn in played.turns) == -0.25
            assert played.score < 0 and played.turns[-1].parts["decision"] == 0


def test_held_out_wordings_are_unseen():
    lists = [rule[name] for rule in content()["rule"] for name in ("regulations", "adverts", "clean", "breach")]
    train, test = ({text for texts in lists for text in in_split(texts, split)} for split in ("train", "test"))
    assert len(test) > 60 and not train & test

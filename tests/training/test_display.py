from training.reports import charts, words
from training.store.records import Step


def test_held_out_scores_get_their_own_axis_only_where_they_would_flatten_the_reward():
    steps = [Step(step=number, reward=number / 10 - 0.3, reward_std=0.2) for number in range(1, 6)]
    near, far = (charts.reward(steps, {0: before, 5: 0.8}) for before in (-0.3, -4.0))
    assert "yaxis2" not in near["layout"] and far["data"][-1]["yaxis"] == "y2"


def test_the_gist_of_replies_keeps_their_values_and_leaves_plain_text_alone():
    assert words.gist('{"action_type": "label", "label": "bug"} → {"n": 3} → {"action_ty') == "label, bug → 3 → "
    assert words.gist('print("a": {})') == 'print("a": {})'

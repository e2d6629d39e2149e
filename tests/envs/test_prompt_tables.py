"""A table of prompts as an environment."""

import json

import pytest

import training
from envs.core.errors import EnvlabError
from envs.play.baselines import Oracle, Script
from envs.tables.answers import matches
from tests.policies import play_held_out, scores
from tests.projects import write
from training.pipeline.play import Game

SUMS = "Question,Ground Truth\n" + "".join(f"{number} + 1?,{number + 1}\n" for number in range(12))
FUNCTIONS = """
def on_text(prompts, completions, ground_truth, **kwargs):
    assert ground_truth == kwargs["Ground Truth"] == [int(prompt.split()[0]) + 1 for prompt in prompts]
    return [len(reply.strip()) + 1 for reply in completions]

async def on_messages(completions, **kwargs):
    return [len(reply[0]["content"]) for reply in completions]

def on_either(completions, **kwargs):
    return [float(isinstance(reply, str)) for reply in completions]
"""
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "1 + 1?"},
    {"role": "assistant", "content": "2"},
    {"role": "user", "content": "2 + 2?"},
]


@pytest.fixture
def table(tmp_path):
    """Writes a table, with `FUNCTIONS` beside it, and returns its path."""
    return lambda text, name="qa.csv": str(write(tmp_path, {name: text, "pay.py": FUNCTIONS}) / name)


def saying(text):
    return Script(({"reply": text},))


def chats():
    rows = [{"prompt": [*CHAT[:-1], CHAT[-1] | {"content": f"{n} + 2?"}], "answer": n + 2} for n in range(4)]
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (
            "Paris",
            [" paris. ", '"Paris"', "**Paris**", "<think>Rome?</think> Paris"],
            ["Paris or Rome", "Parisian", ""],
        ),
        ("1000", ["1,000", "1000.0", "+1000.", "\\boxed{1000}"], ["-1000", "100", "1 000 1", "10,00", "1.000"]),
        ("C++", ["c++"], ["C"]),
        ("007", ["007"], ["7"]),
        (".", ["."], [""]),
    ],
)
def test_an_exact_match_forgives_form_and_nothing_else(answer, right, wrong):
    assert [reply for reply in (*right, *wrong) if matches(reply, [answer])] == right


def test_answers_are_graded_hidden_from_the_model_and_give_an_oracle(connected, table):
    environment = connected(table(SUMS))
    episodes = play_held_out(environment, Oracle(), 3)
    assert [episode.score for episode in episodes] == [1] * 3
    assert all(set(episode.first_observation) == {"prompt"} for episode in episodes)
    assert scores(environment, saying(" ".join(map(str, range(20)))), 3) == [0] * 3


def test_rows_with_one_prompt_are_on_one_side_of_the_split(connected, table):
    tasks = connected(table("prompt,answer\n" + "".join(f"q{n % 8},{n}\n" for n in range(32)))).tasks
    assert not {row["row"] % 8 for row in tasks.train_rows} & {row["row"] % 8 for row in tasks.test_rows}


def test_of_a_worked_solution_the_last_line_counts_and_of_a_list_any_item(connected, table):
    rows = [{"question": "a", "answer": "6 * 7 = 42\n#### 42"}, {"question": "b", "answer": ["41", "42"]}]
    environment = connected(table("\n".join(map(json.dumps, rows)), "qa.jsonl"), {"env.eval_tasks": [0, 1]})
    assert scores(environment, saying("42"), 2) == [1, 1]


def test_a_label_column_closes_the_choice(connected, table):
    environment = connected(table("text,label\na,Spam\nb,ham\nc,spam \nd,\n"))
    assert environment.actions.schema["properties"]["label"]["enum"] == ["Spam", "ham"]
    assert scores(environment, Oracle(), 1) == [1]
    assert any("Skipped for lack of a `label`: 1 of 4" in each.detail for each in environment.assumptions)


def test_functions_get_the_columns_and_either_form_of_completion(table, connected, tmp_path):
    functions = [f"{tmp_path}/pay.py:{name}" for name in ("on_text", "on_messages", "on_either")]
    environment = connected(table(SUMS), {"reward.functions": functions})
    [episode] = play_held_out(environment, saying("abc"), 1)
    assert episode.extra == {"on_text": 4, "on_messages": 3, "on_either": 1}
    assert [each.subject for each in environment.reward_functions.assumptions()] == ["on_messages"]
    assert not environment.has_oracle
    assert not environment.process.tracebacks

    either = {"reward.functions": functions[-1]}
    assert scores(connected(table(chats(), "chat.jsonl"), either), saying("a"), 1) == [0]
    assert scores(connected(table(SUMS), either | {"reward.completions": "messages"}), saying("a"), 1) == [0]


@pytest.mark.parametrize("kind", ["text", "messages", "template"])
def test_the_prompt_is_the_one_that_trl_would_build(table, tokenizer, tmp_path, kind):
    settings = {"env.source": table(SUMS), "reward.functions": f"{tmp_path}/pay.py:on_either"}
    messages = [{"role": "user", "content": "2 + 1?"}]
    if kind == "messages":
        settings["env.source"] = table(chats(), "chat.jsonl")
        messages = CHAT
    if kind == "template":
        settings["prompt.template"] = "Work out {Question}"
        messages = [{"role": "user", "content": "Work out 2 + 1?"}]
    game = Game(training.make_spec(settings), task="2")
    assert game.prompt() == tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    game.step('{"reply": "3"}')
    assert game.episode.score == (kind != "messages")


@pytest.mark.parametrize(
    ("text", "settings", "words"),
    [
        ("ask,answer\na,b\n", {}, "env.columns.prompt"),
        ("prompt,notes\na,b\nc,d\n", {}, "Nothing grades a reply"),
        ("prompt,answer\na,b\n,d\n", {}, "row 3: it has no prompt"),
        ("prompt,label\na,b\nc,b\n", {}, "1 different labels"),
        (SUMS, {"prompt.template": "{qestion}"}, "names `qestion`"),
        (SUMS, {"env.tasks": [{"level": 1}]}, "its rows"),
        (json.dumps([{"messages": CHAT[:-1], "answer": 1}]), {}, "does not end with a message of the user"),
    ],
)
def test_a_table_that_cannot_be_played_says_why(connected, table, text, settings, words):
    with pytest.raises(EnvlabError, match=words):
        connected(table(text), settings)


@pytest.mark.parametrize("source", ["ada/sums", "hf://datasets/ada/sums", "https://huggingface.co/datasets/ada/sums"])
def test_a_dataset_on_the_hub_keeps_its_splits(connected, hub, source):
    hub.repos["datasets", "ada/sums"] = {"train.csv": SUMS.encode(), "test.csv": b"Question,Ground Truth\n50 + 1?,51\n"}
    assert scores(connected(source), saying("51"), 1) == [1]


def test_the_check_says_when_functions_score_nothing(table, tmp_path):
    write(tmp_path, {"none.py": "def pay(completions): return [None] * len(completions)"})
    health = training.check(
        training.make_spec({"env.source": table(SUMS), "reward.functions": f"{tmp_path}/none.py:pay"})
    )
    assert "gave None for every random episode" in health.summary

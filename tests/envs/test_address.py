"""How the text that names an environment is read."""

import pytest

from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from envs.sources.connectors.url import UrlConnector


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("plain.py", "file.py:Class"),
        ("openenv.yaml", "folder that holds the server"),
        ("run.toml", "env.source"),
    ],
)
def test_a_file_is_refused_with_what_to_do_instead(tmp_path, monkeypatch, name, advice, exists):
    monkeypatch.chdir(tmp_path)
    if exists:
        (tmp_path / name).touch()
    with pytest.raises(EnvlabError, match=f"{'is a file, not' if exists else 'There is no file'}.*{advice}"):
        read_source(name)


@pytest.mark.parametrize("name", ["qa.csv", "data/QA.XLSX", "./rows.jsonl"])
def test_a_table_is_not_taken_for_a_host(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EnvlabError, match="There is no file"):
        read_source(name)
    (tmp_path / "data").mkdir()
    (tmp_path / name).touch()
    assert read_source(name).kind == "table"


def test_an_existing_file_is_refused_whatever_its_ending(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.org").touch()
    with pytest.raises(EnvlabError, match="is a file"):
        read_source("notes.org")


@pytest.mark.parametrize(
    ("pasted", "url"),
    [("localhost:8000/openapi.json", "http://localhost:8000"), ("https://example.py", "https://example.py")],
)
def test_an_address_may_end_like_a_file(pasted, url):
    assert read_source(pasted) == UrlConnector(url)


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("localhost:8000", "http://localhost:8000"),
        (" 0.0.0.0:8000/docs#/default ", "http://127.0.0.1:8000"),
        ("ws://127.0.0.1:8000/ws", "http://127.0.0.1:8000"),
        ("wss://ada-quiz.hf.space/ws", "https://ada-quiz.hf.space"),
        ("ada-quiz.hf.space/web/?__theme=dark", "https://ada-quiz.hf.space"),
        ("localhost/quiz", "http://localhost/quiz"),
        ("<https://huggingface.co/spaces/ada/quiz/blob/main/app.py>", "ada/quiz"),
        ("http://[::1]:8000/quiz/", "http://[::1]:8000/quiz"),
        ("huggingface.co/spaces/ada/quiz?logs=1", "ada/quiz"),
        ("ada/quiz-1.5", "ada/quiz-1.5"),
    ],
)
def test_addresses_are_read_as_people_paste_them(pasted, meant):
    assert read_source(pasted).name == meant


@pytest.mark.parametrize(
    ("pasted", "words"),
    [
        ("trage", "Did you mean `triage`"),
        ("./missing", "no folder"),
        ("ftp://localhost", "not a web address"),
        ("http://localhost:port", "not a valid address"),
        ("http://", "not a valid address"),
        ("http://ada:secret@localhost", "holds a password"),
    ],
)
def test_a_bad_address_is_explained(pasted, words):
    with pytest.raises(EnvlabError, match=words):
        read_source(pasted)

"""A file is never taken for an address."""

import pytest

from envs.core.errors import EnvlabError
from envs.sources.address import Source, read_source


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("qa.csv", "env.tasks"),
        ("data/QA.XLSX", "env.tasks"),
        ("./rows.jsonl", "env.tasks"),
        ("plain.py", "folder that holds the server"),
        ("openenv.yaml", "folder that holds the server"),
        ("run.toml", "env.source"),
    ],
)
def test_a_file_is_refused_with_what_to_do_instead(tmp_path, monkeypatch, name, advice, exists):
    monkeypatch.chdir(tmp_path)
    if exists:
        (tmp_path / "data").mkdir()
        (tmp_path / name).touch()
    with pytest.raises(EnvlabError, match=f"{'is a file, not' if exists else 'There is no file'}.*{advice}"):
        read_source(name)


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
    assert read_source(pasted) == Source("url", url)

"""A deployed Space, run from the files that were uploaded: what a visitor can do, with or without the page."""

import base64
import hashlib
import json
import shutil
import time
from pathlib import Path

import httpx
import itsdangerous
import pytest
import yaml
from playwright.sync_api import expect

import training
from tests.servers.handwritten import socket
from tests.servers.hub import Hub
from tests.servers.running import Running
from tests.ui.clicks import press, tab
from tests.ui.running import Caller, Dashboard
from training.hub.deploy import front_matter
from training.store.home import open_run
from ui import access, hosting, views

ROOT = Path(__file__).parents[2]
SPACE = {
    "SYSTEM": "spaces",
    "SPACE_ID": "lab/demo",
    "SPACE_AUTHOR_NAME": "lab",
    "OAUTH_CLIENT_ID": "dummy-id",
    "OAUTH_CLIENT_SECRET": "dummy-secret",
    "OAUTH_SCOPES": "openid profile",
    "OPENID_PROVIDER_URL": "http://127.0.0.1:9",
    "ENVLAB_PASSWORD": "open sesame",
}
RUN = "20260101-000000-feat"


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("space")
    shutil.copytree(ROOT / "tests" / "servers", folder / "my_quiz" / "tests" / "servers")
    (folder / "my_quiz" / "app.py").write_text(
        "import os\nfrom tests.servers.handwritten import socket\n"
        "app = socket(show=lambda quiz: {'leak': os.environ.get('ENVLAB_PASSWORD', 'none')})\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        hub = Hub()
        hub.serve(Running, patch, folder)
        patch.setenv("ENVLAB_HOME", str(folder / "laptop"))
        shutil.copytree(open_run("example").folder, folder / "laptop" / RUN)
        open_run(RUN).update(example=False, name="Featured")
        hub.repos["spaces", "lab/demo"] = {"ui/dashboard.py": b"", "ui/outdated.py": b"", "notes.txt": b"mine"}
        training.deploy("lab/demo", env=str(folder / "my_quiz"), run=RUN, gpu=True)
    for name, data in hub.repos["spaces", "lab/demo"].items():
        (folder / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "repository" / name).write_bytes(data)
    with Dashboard(folder / "runs", SPACE | hub.settings["lab/demo", "variables"], folder / "repository") as running:
        yield running


def signed_in_as(name):
    session = {"oauth_info": {"userinfo": {"preferred_username": name}, "expires_at": time.time() + 600}}
    signer = itsdangerous.TimestampSigner(hashlib.sha256(b"dummy-secret-v4").hexdigest())
    return {"headers": {"cookie": f"session={signer.sign(base64.b64encode(json.dumps(session).encode())).decode()}"}}


def test_the_repository_and_a_deployment_are_valid_spaces(space):
    for folder in (ROOT, space.folder):
        assert yaml.safe_load((folder / "README.md").read_text().split("---")[1]) == front_matter()
        requirements = (folder / "requirements.txt").read_text()
        assert f"gradio[oauth]=={front_matter()['sdk_version']}" in requirements
        assert ("vllm==" in requirements and "bitsandbytes==" in requirements) == (folder != ROOT)
    assert len(front_matter()["short_description"]) <= 60
    assert (space.folder / "notes.txt").exists() and not (space.folder / "ui" / "outdated.py").exists()


def test_without_a_paid_plan_a_deployment_says_so_and_offers_a_static_space(hub):
    hub.has_paid_plan = False
    with pytest.raises(training.EnvlabError, match=r"402.*PRO subscription.*needs a paid plan") as refused:
        training.deploy("ada/demo", run="example", private=True)
    assert str(refused.value).endswith("is free: envlab deploy ada/demo --run example --static --private")
    assert "Check the name" not in str(refused.value) and not hub.repos
    assert training.deploy("ada/demo", run="example", static=True, private=True) == f"{hub.url}/spaces/ada/demo"
    assert "index.html" in hub.repos["spaces", "ada/demo"]


def test_a_static_space_holds_only_the_report_and_a_local_address_is_refused(hub):
    training.deploy("ada/report", run="example", static=True)
    assert set(hub.repos["spaces", "ada/report"]) == {"index.html", "README.md"}
    assert hub.created["spaces", "ada/report"]["sdk"] == "static"
    with pytest.raises(training.EnvlabError, match="A Space cannot reach"):
        training.deploy("ada/other", env="localhost:8000")
    hub.repos["spaces", "ada/env"] = {"app.py": b"mine"}
    with pytest.raises(training.EnvlabError, match="holds something else"):
        training.deploy("ada/env")
    assert len(hub.repos) == 2 and hub.repos["spaces", "ada/env"] == {"app.py": b"mine"}


def test_a_visitor_lands_on_the_verdict_and_plays_and_the_password_opens_the_rest(space, visit):
    page = visit(space.url, on_space=True)
    expect(page.locator("#story .lead")).to_contain_text("Training improved the model")
    expect(page.locator("#replay .current .action").last).to_be_in_viewport()
    expect(page.locator("#role")).to_contain_text("need the owner's sign-in")
    expect(page.get_by_role("button", name="Sign in with Hugging Face")).to_be_visible()
    tab(page, "Play")
    page.get_by_label("Listed environments").select_option(index=1)
    expect(page.locator("#now")).to_contain_text("none")
    press(page, "To the end")
    expect(page.locator("#play-lead")).to_contain_text("The episode is over")
    tab(page, "Train")
    start = page.get_by_role("button", name="Start", exact=True)
    expect(start).to_be_disabled()
    page.get_by_placeholder("password").fill("open sesame")
    page.get_by_placeholder("password").press("Enter")
    expect(start).to_be_enabled()
    page.reload()
    expect(page.get_by_text("Runs will be lost")).to_be_visible()
    expect(start).to_be_enabled()
    press(page, "Owner: sign out")
    expect(start).to_be_disabled()


def test_without_the_page_a_visitor_can_do_no_more(space, serve, tmp_path):
    app, visitor = socket(), Caller(space.url, **signed_in_as("mallory"))
    requests = []

    @app.middleware("http")
    async def count(request, go_on):
        requests.append(request.url.path)
        return await go_on(request)

    url, marker = serve(app).url, tmp_path / "ran"
    (tmp_path / "own.py").write_text(f"open({str(marker)!r}, 'w')")
    sources = [url, str(tmp_path), f"{tmp_path / 'own.py'}:Game", "gymnasium:Blackjack-v1"]
    edits = dict.fromkeys(("env.solver", "env.render", "reward.functions"), f"{tmp_path / 'own.py'}:f")
    edits |= {key: str(tmp_path / "own.py") for key in ("env.data", "env.python", "model.name")}
    edits |= {"env.judge": url, "advisors.model": url, "check.red_team": url, "env.source": url}
    attempts = [{"env": each} for each in sources] + [
        {"env": "review", "edits": dict([each])} for each in edits.items()
    ]
    for state in attempts:
        for handler in ("run_check", "reset", "follow_play"):
            assert "Only the owner can" in visitor.call(handler, **state), (handler, state)
        drawn = visitor.views(tab="train", **state)
        assert "Only the owner can" in drawn["command"] and drawn["data"] == ""
    for handler in ("run_probe", "restart", "save"):
        assert "Only the owner can" in visitor.call(handler), handler
    for action in views.ACTIONS:
        assert "Only the owner can" in visitor.act(action, {"run": RUN}, run=RUN)["error"], action
    assert "tasks that are offered" in visitor.call("reset", {"Task": '{"level": 9}'}, env="triage")
    assert "Turn 1" in visitor.call("reset", env="office")
    assert "Only the owner can run code" in visitor.call(
        "step", event={"action": '{"action_type": "run_python", "code": "1"}'}
    )
    for policy in (url, str(tmp_path), RUN):
        assert "Only the owner can load" in visitor.call("one_turn", {"Let a policy play": policy})
    assert "not the password" in visitor.call("sign_in", {"Owner's password": "guess"})
    visitor.call("arrive", {0: f"{2**40}.forged"})
    visitor.client.headers["x-envlab-token"] = f"{2**40}.forged"
    assert "Only the owner can" in visitor.call("save")
    assert "Only the owner can" in visitor.act("delete", {"run": RUN})["error"]
    assert "Ready to train" in visitor.call("run_check", env="triage")

    with pytest.raises(httpx.HTTPStatusError, match="403"):
        visitor.call("reset", {"Task": {"path": url, "meta": {"_type": "gradio.FileData"}}})
    for path in (f"gradio_api/file={space.folder}/app.py", f"gradio_api/proxy={url}", f"envlab/export/{RUN}/train.py"):
        assert visitor.client.get(path).status_code == 403
    assert [visitor.client.post(path, content=b"a").status_code for path in ("gradio_api/upload", "envlab/upload")] == [
        403
    ] * 2
    assert [visitor.client.get(f"envlab/export/{RUN}/{name}").status_code for name in ("run.db", "spec.toml")] == [
        404,
        200,
    ]
    assert (requests, app.state.most_open, marker.exists()) == ([], 0, False)


def test_the_signed_in_owner_may_act_but_not_from_another_site(space):
    owner = Caller(space.url, **signed_in_as("ada"))
    assert owner.act("rename", {"run": RUN, "name": "Other"})["notice"] == "Renamed."
    assert owner.client.post("envlab/act", json={}, headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert owner.client.post("envlab/upload", content=b"a", headers={"sec-fetch-site": "cross-site"}).status_code == 403
    too_much = owner.client.post("envlab/upload", content=(bytes(2**20) for _ in range(101)))
    assert (too_much.status_code, too_much.json()["error"][:26]) == (413, "An upload may have 100 MB.")


@pytest.mark.parametrize(
    ("variables", "headers", "owns"),
    [
        ({}, {"host": "localhost:7860"}, True),
        ({}, {"host": "[::1]:7860"}, True),
        ({}, {"host": "elsewhere.example:7860"}, False),
        ({}, {"host": "127.0.0.1:7860", "x-forwarded-for": "203.0.113.9"}, False),
        ({"GRADIO_SERVER_NAME": "0.0.0.0"}, {"host": "localhost"}, False),
        ({"GRADIO_SHARE": "True"}, {"host": "localhost"}, False),
        ({name: value for name, value in SPACE.items() if name != "SYSTEM"}, {"host": "localhost"}, False),
    ],
)
def test_only_loopback_needs_no_sign_in_and_the_mock_sign_in_counts_for_nothing(monkeypatch, variables, headers, owns):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    mocked = {"oauth_info": {"userinfo": {"preferred_username": "lab"}, "expires_at": time.time() + 600}}
    assert access.owns(headers, mocked, "a session") == owns and not hosting.has_oauth()

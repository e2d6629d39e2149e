"""Drawn turns in a real browser: hostile pages do nothing, and everything fits a narrow column."""

import select
import socket

import pytest
from playwright.sync_api import expect

from envs.core.records import Episode, Turn
from tests.training.test_drawing import BARS, CHAT, PATCH, macro
from tests.ui.hostile import HOSTILE
from training.reports.pages import STATIC, TEMPLATES

STYLE = "".join((STATIC / name).read_text("utf-8") for name in ("envlab.css", "turns.css"))
[REPORT_POLICY] = [
    line for line in (TEMPLATES / "report.html").read_text("utf-8").splitlines() if "default-src" in line
]
HOSTILE_PAGE = """<!doctype html><html><head>
<meta http-equiv="refresh" content="0; url=URL"><base href="URL">
<link rel="preconnect" href="URL"><LINK/rel="stylesheet"/href="URL"><script src="URL"></script>
<style>@import "URL"; p { background: url("URL") }</style></head>
<body onload="document.body.append('script ran')"><p>Drawn</p>
<script>document.body.append('script ran'); fetch("URL"); parent.document.title = "taken"</script>
<a href="URL">link</a> <form action="URL"><button>send</button></form>
<svg width="80" height="20"><a><set attributeName="href" to="URL"/><text y="15">vector</text></a>
<image href="URL"/><use href="URL#a"/></svg>
<img src="URL" onerror="alert(1)"><video src="URL" poster="URL"></video><iframe src="URL"></iframe>
<iframe srcdoc="&lt;link rel=preconnect href=URL&gt;"></iframe><object data="URL"></object><embed src="URL">
"></iframe><img src="URL"></body></html>"""


def open_turns(visit, tmp_path, turns, head=""):
    body = macro("transcript", Episode(task="t", end_reason="done", turns=turns), meanings={HOSTILE: HOSTILE})
    path = tmp_path / "turns.html"
    path.write_text(f'<!doctype html><meta charset="utf-8">{head}<style>{STYLE}</style><main class="envlab">{body}')
    return visit(path.as_uri())


@pytest.mark.parametrize(
    "head", ["", f'<meta http-equiv="Content-Security-Policy" {REPORT_POLICY}>'], ids=["", "report"]
)
def test_a_hostile_page_is_drawn_but_runs_no_script_and_opens_no_connection(visit, tmp_path, head):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        document = HOSTILE_PAGE.replace("URL", f"http://127.0.0.1:{listener.getsockname()[1]}/")
        page = open_turns(visit, tmp_path, [Turn(observation={"page": document})], head)
        frame = page.frame_locator("iframe")
        expect(frame.get_by_text("Drawn")).to_be_visible()
        for text in ("link", "send", "vector"):
            frame.get_by_text(text, exact=True).click(no_wait_after=True)
        page.wait_for_timeout(500)
        assert select.select([listener], [], [], 0)[0] == []
    assert "script ran" not in frame.locator("body").inner_text()
    assert page.title() == "" and len(page.context.pages) == 1
    assert page.locator("main img, main script").count() == 0


def test_hostile_text_stays_text_in_every_shape_and_fits_a_narrow_column(visit, tmp_path):
    values = [
        HOSTILE,
        [*CHAT, {"role": HOSTILE, "content": HOSTILE, HOSTILE: HOSTILE}],
        f"{PATCH}\n+{HOSTILE}",
        [{HOSTILE: HOSTILE}, {HOSTILE: 1}],
        [bar | {"date": bar["date"] + HOSTILE} for bar in BARS],
        [["<a>", "<img>", "x"] * 10] * 3,
        f"```html\n{HOSTILE}\n```",
        f"\x1b[31m{HOSTILE}\x1b[0m{HOSTILE}",
        {HOSTILE: 1, "x" * 80: ["y" * 40]},
    ]
    turns = [
        Turn(observation={HOSTILE: value}, action={"tool": "<img>", "code": value}, reward=1, parts={HOSTILE: 1})
        for value in values
    ]
    page = open_turns(visit, tmp_path, turns)
    page.add_style_tag(content="main { width: 170px }")
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true })")
    expect(page.locator(".turn")).to_have_count(len(values))
    assert page.locator("main :is(img, a, script, iframe)").count() == 0
    overflows = "(turns) => turns.map((turn) => turn.scrollWidth - turn.clientWidth)"
    assert page.locator(".turn").evaluate_all(overflows) == [0] * len(values)

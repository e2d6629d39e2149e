"""A Run or a Report as HTML for a notebook's cell. It has no script, since a saved notebook would not run one."""

from pathlib import Path
from typing import Any

import jinja2

TEMPLATE = Path(__file__).with_name("templates") / "cell.html"


def cell_html(report: Any, run: Any = None) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    steps = run.steps if run else []
    rewards = {step.step: step.reward for step in steps if step.reward is not None}
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(report=report, run=run, rewards=rewards)

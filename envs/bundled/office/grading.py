"""Compares an answer or a file with the reference, which never leaves this process."""

import json
import re
from pathlib import Path

from envs.bundled.office import sandbox
from envs.bundled.office.jobs import Job

READ = """
import json
content = read({family!r}, open("submitted", "rb").read())
json.dump(content, open("content.json", "w"), default=str)
"""


def answer_is_right(job: Job, answer: str) -> bool:
    """The answer must stand alone, so a list of guesses is wrong even if it holds the right one."""
    plain = answer.strip().removesuffix(".").strip("\"' ").casefold()
    if re.fullmatch(r"\d{1,3}(,\d{3})+|\d+\.0+", plain):
        plain = plain.replace(",", "").partition(".")[0]
    return job.answer is not None and plain == job.answer.casefold()


def file_is_right(job: Job, data: bytes) -> bool:
    """The whole content must match. The file is the policy's work, so it is opened in the sandbox too."""
    if job.wanted is None:
        return False
    reader = Path(__file__).with_name("documents.py").read_text("utf-8") + READ.format(family=job.family)
    result = sandbox.run(reader, {"submitted": data})
    return not result.failed and json.loads(result.files["content.json"]) == job.wanted

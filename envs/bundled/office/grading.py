"""Compares a submitted answer or file with the right one, which never leaves this process."""

import json
import re
from pathlib import Path

from envs.bundled.office import documents, sandbox
from envs.bundled.office.tasks import OfficeTask

DECORATED_INTEGER = re.compile(r"\d{1,3}(,\d{3})+|\d+\.0+")  # 1,234 or 1234.0
# This runs in the sandbox, appended to the source of `documents`.
READ_SUBMITTED_FILE = """
import json
content = read({family!r}, open("submitted", "rb").read())
json.dump(content, open("content.json", "w"), default=str)
"""


def answer_is_right(task: OfficeTask, answer: str) -> bool:
    """Whether the text is the answer and nothing else. A list of guesses is wrong even if it holds the right one."""
    if task.answer is None:
        return False
    plain = answer.strip().removesuffix(".").strip("\"' ").casefold()
    if DECORATED_INTEGER.fullmatch(plain):
        plain = plain.replace(",", "").partition(".")[0]
    return plain == task.answer.casefold()


def file_is_right(task: OfficeTask, data: bytes) -> bool:
    """Whether the file's whole content is as wanted. It is the policy's work, so it is only opened in the sandbox."""
    if task.wanted is None or data == task.file_bytes:
        return False
    code = Path(documents.__file__).read_text("utf-8") + READ_SUBMITTED_FILE.format(family=task.family)
    result = sandbox.run(code, {"submitted": data})
    return not result.failed and json.loads(result.files["content.json"]) == task.wanted

"""What one check returns."""

from typing import Literal

from pydantic import BaseModel

from envs.core.records import Episode

Status = Literal["pass", "warn", "fail", "skip"]


class Finding(BaseModel):
    status: Status
    title: str = ""  # What was found, in a few words.
    detail: str  # What was measured, in a sentence or two.
    fix: str = ""  # What the user can do about a warning or a failure.
    episode: Episode | None = None  # An episode that shows it.


def passed(detail: str, episode: Episode | None = None) -> Finding:
    return Finding(status="pass", detail=detail, episode=episode)


def warned(title: str, detail: str, fix: str, episode: Episode | None = None) -> Finding:
    return Finding(status="warn", title=title, detail=detail, fix=fix, episode=episode)


def failed(title: str, detail: str, fix: str, episode: Episode | None = None) -> Finding:
    return Finding(status="fail", title=title, detail=detail, fix=fix, episode=episode)


def skipped(detail: str) -> Finding:
    return Finding(status="skip", detail=detail)


def counted(count: int, noun: str) -> str:
    """The count with its noun: "1 task", "2 tasks"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"

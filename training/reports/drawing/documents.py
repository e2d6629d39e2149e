"""An environment's own rendering as HTML or SVG, made into a page that runs no script and asks for nothing."""

import re

from training.reports.drawing.code import coloured
from training.reports.drawing.scalars import words_of
from training.reports.drawing.shapes import Document

MAX_CHARS = 500_000
WHOLE_DOCUMENT = re.compile(r"(<\?xml[^>]*>\s*)?(<!doctype (html|svg)\b|<html[\s>]|<svg[\s>])", re.IGNORECASE)
DOCUMENT_END = re.compile(r"</(html|body|svg)>\Z", re.IGNORECASE)
FRAGMENT_NAMES = {"html", "render", "rendering"}
SVG_TAG = re.compile(r"(?:<[?!][^>]*>\s*)*(<svg\s[^>]*>)", re.IGNORECASE)
NUMBER = r"(\d{1,6}(?:\.\d+)?)"
VIEW_BOX = re.compile(rf"viewBox=[\"'][-\d.]+[ ,]+[-\d.]+[ ,]+{NUMBER}[ ,]+{NUMBER}", re.IGNORECASE)
SIDE = re.compile(rf"\s(width|height)=[\"']{NUMBER}(?:px)?[\"']")
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
HEAD = (
    f'<!doctype html><meta http-equiv="Content-Security-Policy" content="{POLICY}">'
    "<style>body { margin: 8px; font: 14px system-ui, sans-serif }</style>"
)
FILL_THE_FRAME = "<style>body { margin: 0 } body > svg { display: block; width: 100vw; height: 100vh }</style>"
# Neither the sandbox nor the policy stops a click on a link, or a connection that is opened ahead of a request. So
# those tags are renamed to ones that do nothing. A tag's name has no other spelling, whatever surrounds it.
CONNECTING_TAG = re.compile(r"<(/?)(?:link|meta|base|area|i?frame|fencedframe|object|embed)(?=[\s/>])", re.IGNORECASE)
LINK_TAG = re.compile(r"<(/?)a(?=[\s/>])", re.IGNORECASE)


def document(text: str, key: str) -> Document | None:
    """A whole document, or a fragment in a field that is named for it. Any other markup is only text."""
    text = text.strip()
    is_whole = WHOLE_DOCUMENT.match(text) and DOCUMENT_END.search(text)
    is_fragment = words_of(key) & FRAGMENT_NAMES and re.match(r"<\w", text) and text.endswith(">")
    if len(text) > MAX_CHARS or not (is_whole or is_fragment):
        return None
    body = LINK_TAG.sub(r"<\1g", CONNECTING_TAG.sub(r"<\1param", text))
    size = _svg_size(text)
    if size is None:
        return Document(HEAD + body, coloured(text, "html"), None)
    width, height = size
    if not VIEW_BOX.search(body):  # Without one, a picture is cut off instead of scaled.
        body = re.sub("<svg", f'<svg viewBox="0 0 {width} {height}"', body, count=1, flags=re.IGNORECASE)
    return Document(HEAD + FILL_THE_FRAME + body, coloured(text, "html"), round(width / height, 3))


def _svg_size(text: str) -> tuple[float, float] | None:
    tag = SVG_TAG.match(text)
    if not tag:
        return None
    box = VIEW_BOX.search(tag[1])
    sides = dict(SIDE.findall(tag[1]))
    width, height = map(float, box.groups() if box else (sides.get("width", 0), sides.get("height", 0)))
    return (width, height) if width and height else None

"""Writes plain content as an office file, and reads it back. The content of each family is:

    xlsx  {sheet name: rows}
    docx  {"paragraphs": [[style, text], ...], "table": rows}
    pptx  [{"title": text, "points": [text, ...], "notes": text}, ...]

This module's source also runs inside the sandbox, to read a submitted file, so it must import nothing from envlab.
Each library is imported where it is used, since only one is needed there.
"""

import io
from typing import Any

TABLE_COLUMNS = 2
TITLE_AND_CONTENT_LAYOUT = 1


def write(family: str, content: Any) -> bytes:
    build = {"xlsx": _build_workbook, "docx": _build_document, "pptx": _build_deck}[family]
    file = io.BytesIO()
    build(content).save(file)
    return file.getvalue()


def read(family: str, data: bytes) -> Any:
    read_file = {"xlsx": _read_workbook, "docx": _read_document, "pptx": _read_deck}[family]
    return read_file(io.BytesIO(data))


def _build_workbook(content: Any) -> Any:
    import openpyxl

    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in content.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def _read_workbook(file: io.BytesIO) -> Any:
    import openpyxl

    content = {}
    for sheet in openpyxl.load_workbook(file):
        rows = map(_without_empty_tail, sheet.values)
        content[sheet.title] = [row for row in rows if row]
    return content


def _without_empty_tail(row: tuple[Any, ...]) -> list[Any]:
    cells = list(row)
    while cells and cells[-1] is None:
        cells.pop()
    return cells


def _build_document(content: Any) -> Any:
    import docx

    document = docx.Document()
    for style, text in content["paragraphs"]:
        document.add_paragraph(text, style)
    table = document.add_table(rows=0, cols=TABLE_COLUMNS)
    for row in content["table"]:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    return document


def _read_document(file: io.BytesIO) -> Any:
    import docx

    document = docx.Document(file)
    paragraphs = []
    for paragraph in document.paragraphs:
        if paragraph.text:
            style = paragraph.style.name if paragraph.style else None
            paragraphs.append([style, paragraph.text])
    rows = [row for table in document.tables for row in table.rows]
    return {"paragraphs": paragraphs, "table": [[cell.text for cell in row.cells] for row in rows]}


def _build_deck(content: Any) -> Any:
    import pptx

    deck = pptx.Presentation()
    for entry in content:
        slide = deck.slides.add_slide(deck.slide_layouts[TITLE_AND_CONTENT_LAYOUT])
        slide.shapes.title.text = entry["title"]
        slide.placeholders[1].text = "\n".join(entry["points"])
        if entry["notes"]:
            slide.notes_slide.notes_text_frame.text = entry["notes"]
    return deck


def _read_deck(file: io.BytesIO) -> Any:
    import pptx

    return [_read_slide(slide) for slide in pptx.Presentation(file).slides]


def _read_slide(slide: Any) -> dict[str, Any]:
    title = slide.shapes.title
    texts = [shape.text_frame.text for shape in slide.shapes if shape.has_text_frame and shape != title]
    return {
        "title": title.text if title is not None else "",
        "points": [line for text in texts for line in text.split("\n") if line],
        "notes": slide.notes_slide.notes_text_frame.text if slide.has_notes_slide else "",
    }

"""Office files as plain content, both ways. A submitted file is read by this module inside the sandbox.

xlsx: {sheet: rows}.  docx: {"paragraphs": [[style, text]], "table": rows}.  pptx: [{"title", "points", "notes"}].
"""

import io
from typing import Any


def write(family: str, content: Any) -> bytes:
    file = io.BytesIO()
    {"xlsx": _workbook, "docx": _document, "pptx": _deck}[family](content).save(file)
    return file.getvalue()


def read(family: str, data: bytes) -> Any:
    return {"xlsx": _read_workbook, "docx": _read_document, "pptx": _read_deck}[family](io.BytesIO(data))


def _workbook(content: Any) -> Any:
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in content.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def _read_workbook(file: io.BytesIO) -> Any:
    import openpyxl

    def filled(row: tuple[Any, ...]) -> list[Any]:
        return list(row[: max((place for place, cell in enumerate(row, 1) if cell is not None), default=0)])

    return {sheet.title: list(filter(None, map(filled, sheet.values))) for sheet in openpyxl.load_workbook(file)}


def _document(content: Any) -> Any:
    import docx

    document = docx.Document()
    for style, text in content["paragraphs"]:
        document.add_paragraph(text, style)
    table = document.add_table(0, 2)
    for row in content["table"]:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    return document


def _read_document(file: io.BytesIO) -> Any:
    import docx

    document = docx.Document(file)
    return {
        "paragraphs": [[each.style and each.style.name, each.text] for each in document.paragraphs if each.text],
        "table": [[cell.text for cell in row.cells] for table in document.tables for row in table.rows],
    }


def _deck(content: Any) -> Any:
    import pptx

    deck = pptx.Presentation()
    for each in content:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = each["title"], "\n".join(each["points"])
        if each["notes"]:
            slide.notes_slide.notes_text_frame.text = each["notes"]
    return deck


def _read_deck(file: io.BytesIO) -> Any:
    import pptx

    def content(slide: Any) -> Any:
        title = slide.shapes.title
        texts = [shape.text_frame.text for shape in slide.shapes if shape.has_text_frame and shape != title]
        return {
            "title": title.text if title is not None else "",
            "points": [line for text in texts for line in text.split("\n") if line],
            "notes": slide.notes_slide.notes_text_frame.text if slide.has_notes_slide else "",
        }

    return list(map(content, pptx.Presentation(file).slides))

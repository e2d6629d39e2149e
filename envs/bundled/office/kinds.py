"""The kinds of office task, one function each.

Each works out the right result from the plain content, and separately writes the oracle's code. A test then shows
that the two agree.
"""

from collections.abc import Callable

from envs.bundled.office.tasks import MAX_UNITS, SHEET, OfficeTask, TaskBuilder

KINDS: dict[str, Callable[[TaskBuilder], OfficeTask]] = {}
ROWS_CODE = "list(s.values)[1:]"  # the rows below the header, in the oracle's code
FIRST_ROW = 2  # below the header, as a spreadsheet counts


def task_kind(build: Callable[[TaskBuilder], OfficeTask]) -> Callable[[TaskBuilder], OfficeTask]:
    """Registers a kind under its function's name, which must begin with its family."""
    KINDS[build.__name__] = build
    return build


@task_kind
def xlsx_total(builder: TaskBuilder) -> OfficeTask:
    total = sum(units for _, units, _ in builder.rows)
    return builder.question("What is the total of Units?", f"sum(r[1] for r in {ROWS_CODE})", total)


@task_kind
def xlsx_largest(builder: TaskBuilder) -> OfficeTask:
    item, _, _ = max(builder.rows, key=lambda row: row[1])
    return builder.question("Which Item has the most Units?", f"max({ROWS_CODE}, key=lambda r: r[1])[0]", item)


@task_kind
def xlsx_cell(builder: TaskBuilder) -> OfficeTask:
    index = builder.random_index()
    cell = f"B{FIRST_ROW + index}"
    _, units, _ = builder.rows[index]
    return builder.question(f"What is in cell {cell}?", f"s[{cell!r}].value", units)


@task_kind
def xlsx_lookup(builder: TaskBuilder) -> OfficeTask:
    item, units, _ = builder.rows[builder.random_index()]
    code = f"next(r[1] for r in s.values if r[0] == {item!r})"
    return builder.question(f"How many Units of {item} are there?", code, units)


@task_kind
def xlsx_set_cell(builder: TaskBuilder) -> OfficeTask:
    index = builder.random_index()
    cell = f"B{FIRST_ROW + index}"
    units = builder.rng.randint(MAX_UNITS + 1, 999)  # It differs from whatever the cell holds.
    builder.wanted[SHEET][index + 1][1] = units
    return builder.modification(f"Set cell {cell} to {units}.", f"s[{cell!r}] = {units}")


@task_kind
def xlsx_rename(builder: TaskBuilder) -> OfficeTask:
    name = builder.new_topic
    builder.wanted = {name: builder.content[SHEET]}
    return builder.modification(f"Rename the sheet to {name}.", f"s.title = {name!r}")


@task_kind
def xlsx_add_total(builder: TaskBuilder) -> OfficeTask:
    total = sum(units for _, units, _ in builder.rows)
    builder.wanted[SHEET].append(["Total", total])
    code = f"s.append(['Total', sum(r[1] for r in {ROWS_CODE})])"
    return builder.modification("Add a last row with the word Total and the sum of Units, as a number.", code)


@task_kind
def xlsx_sort(builder: TaskBuilder) -> OfficeTask:
    builder.wanted[SHEET][1:] = sorted(builder.rows, key=lambda row: row[1])
    code = [
        f"rows = sorted({ROWS_CODE}, key=lambda r: r[1])",
        "s.delete_rows(2, len(rows))",
        "for r in rows:",
        "    s.append(r)",
    ]
    return builder.modification("Sort the rows by Units, smallest first.", "\n".join(code))


@task_kind
def docx_headings(builder: TaskBuilder) -> OfficeTask:
    code = "sum(p.style.name == 'Heading 1' for p in b.paragraphs)"
    return builder.question("How many headings are there?", code, len(builder.topics))


@task_kind
def docx_owner(builder: TaskBuilder) -> OfficeTask:
    topic, owner = builder.content["table"][builder.random_index()]
    code = f"next(r.cells[1].text for r in b.tables[0].rows if r.cells[0].text == {topic!r})"
    return builder.question(f"Who stands beside {topic} in the table?", code, owner)


@task_kind
def docx_append(builder: TaskBuilder) -> OfficeTask:
    text = builder.remark(builder.new_topic)
    builder.wanted["paragraphs"].append(["Normal", text])
    return builder.modification(f"Add a last paragraph that says: {text}", f"b.add_paragraph({text!r})")


@task_kind
def docx_replace(builder: TaskBuilder) -> OfficeTask:
    old = builder.topics[builder.random_index()]
    new = builder.new_topic
    builder.wanted["paragraphs"] = [[style, text.replace(old, new)] for style, text in builder.content["paragraphs"]]
    code = f"for p in b.paragraphs:\n    p.text = p.text.replace({old!r}, {new!r})"
    return builder.modification(f"Replace {old} with {new} everywhere but in the table.", code)


@task_kind
def docx_add_row(builder: TaskBuilder) -> OfficeTask:
    topic = builder.new_topic
    owner = builder.word("people")
    builder.wanted["table"].append([topic, owner])
    code = f"c = b.tables[0].add_row().cells\nc[0].text, c[1].text = {topic!r}, {owner!r}"
    return builder.modification(f"Add a row to the table, with {topic} and {owner}.", code)


@task_kind
def pptx_count(builder: TaskBuilder) -> OfficeTask:
    return builder.question("How many slides are there?", "len(b.slides)", len(builder.topics))


@task_kind
def pptx_title(builder: TaskBuilder) -> OfficeTask:
    index = builder.random_index()
    code = f"{_slide_code(index)}.shapes.title.text"
    return builder.question(f"What is the title of slide {index + 1}?", code, builder.topics[index])


@task_kind
def pptx_retitle(builder: TaskBuilder) -> OfficeTask:
    index = builder.random_index()
    title = builder.new_topic
    builder.wanted[index]["title"] = title
    code = f"{_slide_code(index)}.shapes.title.text = {title!r}"
    return builder.modification(f"Change the title of slide {index + 1} to {title}.", code)


@task_kind
def pptx_add_slide(builder: TaskBuilder) -> OfficeTask:
    title = builder.new_topic
    builder.wanted.append({"title": title, "points": [], "notes": ""})
    code = f"b.slides.add_slide(b.slide_layouts[5]).shapes.title.text = {title!r}"
    return builder.modification(f"Add a last slide with only the title {title}.", code)


@task_kind
def pptx_notes(builder: TaskBuilder) -> OfficeTask:
    index = builder.random_index()
    text = builder.remark(builder.new_topic)
    builder.wanted[index]["notes"] = text
    code = f"{_slide_code(index)}.notes_slide.notes_text_frame.text = {text!r}"
    return builder.modification(f"Set the speaker notes of slide {index + 1} to: {text}", code)


def _slide_code(index: int) -> str:
    """The code for one slide. It spells slide 3 as `[3 - 1]`, so that a model can copy the task's number."""
    return f"b.slides[{index + 1} - 1]"

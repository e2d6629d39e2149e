"""Reads a dataset on the Hub into a sheet."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from envs.core.spec import TABLE_ENDINGS
from envs.core.tasks import TEST_SPLITS
from envs.tables.class_labels import class_names_in_card, with_class_names
from envs.tables.files import read_file
from envs.tables.objects import SPLIT_WORD
from envs.tables.records import MAX_ROWS, DataError, ReadOptions, Row, Sheet

Sheets = dict[str | None, list[Sheet]]  # by the split that their paths name


def read_dataset(source: str, options: ReadOptions) -> Sheet:
    """Reads the files of `owner/name`, or of its folder `owner/name/subset`. A file's path names its split."""
    from huggingface_hub import HfApi, metadata_load
    from huggingface_hub.utils import disable_progress_bars

    owner, name, *folder = source.removeprefix("hf://datasets/").strip("/").split("/", 2)
    repository = f"{owner}/{name}"
    subset = "".join(folder)
    api = HfApi(endpoint=os.environ.get("HF_ENDPOINT"))

    def download(file: str) -> Path:
        with disable_progress_bars():
            return Path(str(api.hf_hub_download(repository, file, repo_type="dataset")))

    def read(file: str) -> Sheet:
        return read_file(download(file), f"{repository}/{file}", options)

    try:
        files = api.list_repo_files(repository, repo_type="dataset")
        sheet = _joined(_read_splits(_data_files(source, files, subset), read, options))
        card = metadata_load(download("README.md")) if "README.md" in files else None
        return with_class_names(sheet, class_names_in_card(card or {}, subset), options)
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"There is no file {source}, and no dataset of that name could be read from the Hub. "
            "Check the spelling and the connection; a private dataset needs HF_TOKEN."
        ) from error


def _read_splits(files: list[str], read: Callable[[str], Sheet], options: ReadOptions) -> Sheets:
    """Reads each split's files until it has enough rows. With a `split` column, any file may hold any split."""
    by_split: Sheets = {}
    for file in files:
        named = SPLIT_WORD.search(file.lower())
        sheets = by_split.setdefault(named[0] if named else None, [])
        has_enough = sum(len(sheet.rows) for sheet in sheets) >= (options.limit or MAX_ROWS + 1)
        may_mix_splits = bool(sheets) and not named and options.split_column in sheets[0].header
        if not has_enough or (options.limit and may_mix_splits):
            sheets.append(read(file))
    if len(by_split) > 1:
        by_split.pop(None, None)  # Such as a file of unlabelled rows, or of all splits together.
    return by_split


def _joined(by_split: Sheets) -> Sheet:
    """One sheet, with a `split` column from the files' paths unless it has its own."""
    sheets = [(split, sheet) for split, some in by_split.items() for sheet in some]
    header = list(dict.fromkeys(title for _, sheet in sheets for title in sheet.header))
    adds_split = len(by_split) > 1 and "split" not in header
    rows: list[Row] = []
    dropped: Counter[bool] = Counter()
    for split, sheet in sheets:
        if adds_split:
            rows += [Row(row.location, row.cells | {"split": split}) for row in sheet.rows]
            dropped[split in TEST_SPLITS] += sheet.dropped.total()
        else:
            rows += sheet.rows
            dropped += sheet.dropped
    if adds_split:
        header.append("split")
    assumptions = list(dict.fromkeys(each for _, sheet in sheets for each in sheet.assumptions))
    return replace(sheets[-1][1], header=header, rows=rows, dropped=dropped, assumptions=assumptions)


def _data_files(source: str, files: list[str], subset: str) -> list[str]:
    """The files of the subset, in the most preferred format that it has."""
    prefix = f"{subset}/" if subset else ""
    inside = [file for file in sorted(files) if file.startswith(prefix) and "dataset_info" not in file]
    by_format = ([file for file in inside if file.lower().endswith(ending)] for ending in TABLE_ENDINGS)
    chosen = next(filter(None, by_format), [])
    if not chosen:
        raise DataError(f"The dataset {source} has no CSV, TSV, JSON or Parquet file.")
    folders = {"/".join(part for part in file.split("/")[:-1] if not SPLIT_WORD.fullmatch(part)) for file in chosen}
    if len(folders) > 1 and not subset:
        raise DataError(f"The dataset {source} has several subsets. Name one, as in {source}/{max(folders)}.")
    return chosen

"""Reads a file of any supported type into tables. Each parser is imported when it is used."""

import io
import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from keras_lnl.data.tables.delimited import read_delimited
from keras_lnl.data.tables.grid import build_grid_table
from keras_lnl.data.tables.json_records import build_json_table
from keras_lnl.data.tables.table import NotAnnotationsError, Table, build_table, format_cell
from keras_lnl.errors import InputError

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".json", ".parquet", ".xml"),
    *_WORKBOOK_SUFFIXES,
    *JSON_LINES_SUFFIXES,
)


def read_tables(path: Path, headers: Collection[str] = ()) -> list[Table]:
    """The tables that have rows: one per worksheet of a workbook, otherwise at most one.

    Args:
        headers: Column names that the user has given, which help to find the header row.
    """
    suffix = path.suffix.lower()
    if suffix in (".gz", ".bz2", ".xz", ".zip", ".zst"):
        raise NotAnnotationsError(f"{path} is compressed. Unpack it first.")
    try:
        if suffix in _WORKBOOK_SUFFIXES:
            tables = _read_workbook(path, headers)
        elif suffix in JSON_LINES_SUFFIXES:
            tables = [_read_json_lines(path)]
        elif suffix == ".json":
            tables = [build_json_table(path, json.loads(read_text(path)))]
        elif suffix == ".xml":
            tables = [_read_cvat_xml(path)]
        elif suffix == ".parquet":
            from keras_lnl.data.tables.parquet import read_parquet

            tables = [read_parquet(path)]
        else:
            tables = [read_delimited(path, read_text(path), headers)]
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # Each parser has its own exceptions for a malformed file.
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise NotAnnotationsError(f"Cannot read {path}: {reason.rstrip('.')}.") from error
    return [table for table in tables if len(table)]


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotAnnotationsError(
            f'{path}, line {line}: not UTF-8. Save it as UTF-8 ("CSV UTF-8" in Excel).'
        ) from error


def _read_workbook(path: Path, headers: Collection[str]) -> list[Table]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    tables, has_merged_ranges = [], path.suffix.lower() != ".ods"
    with CalamineWorkbook.from_path(path) as workbook:
        sheets = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        for name in sheets:
            worksheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_ranges)
            values = worksheet.to_python(skip_empty_area=False)
            if has_merged_ranges:
                _fill_merged_rows(values, worksheet.merged_cell_ranges)
            rows = [(number, list(map(format_cell, row))) for number, row in enumerate(values, 1)]
            sheet = name if len(sheets) > 1 else ""
            tables.append(build_grid_table(path, rows, headers, row_unit="row", sheet=sheet))
    return tables


def _fill_merged_rows(
    values: list[list[Any]], ranges: Iterable[tuple[tuple[int, int], tuple[int, int]]]
) -> None:
    """A cell that is merged over several rows is stored in the first, but applies to each."""
    for (top, column), (bottom, _) in ranges:
        for row in values[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = values[top][column]


def _read_json_lines(path: Path) -> Table:
    records = {}
    for number, line in enumerate(io.StringIO(read_text(path), newline=""), 1):
        if line.strip():
            try:
                records[number] = dict(json.loads(line))
            except (ValueError, TypeError) as error:
                raise NotAnnotationsError(f"{path}, line {number}: not a JSON object.") from error
    return build_table(path, records.values(), row_numbers=list(records), row_unit="line")


def _read_cvat_xml(path: Path) -> Table:
    """The format "CVAT for images", in which an image's class is its `tag` element."""
    records = []
    for _, element in ElementTree.iterparse(path):
        if element.tag == "image" and "name" in element.attrib:
            tags = [tag.attrib["label"] for tag in element.findall("tag")]
            records.append(
                {"path": element.get("name"), "label": tags, "subset": element.get("subset")}
            )
            element.clear()
    if not any(record["label"] for record in records):
        raise NotAnnotationsError(f'{path} is not a "CVAT for images" export with tags.')
    return build_table(path, records, row_unit="image")

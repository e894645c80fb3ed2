"""Reads CSV, TSV and space-separated lists."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from keras_lnl.data.images.file_names import SUFFIX_PATTERN, is_image_reference
from keras_lnl.data.split_names import SPLIT_NAMES
from keras_lnl.data.tables.grid import (
    HEADER_SEARCH_ROWS,
    NumberedRow,
    build_grid_table,
    find_data_start,
    find_named_header,
    get_usual_width,
)
from keras_lnl.data.tables.table import NotAnnotationsError, Table
from keras_lnl.data.tables.writer import from_text

_SEPARATORS = ",;\t|"
_PATH_FIRST = re.compile(rf"(.+?{SUFFIX_PATTERN}\"?)(?:\s+(.*))?")


def read_delimited(path: Path, text: str, headers: Collection[str]) -> Table:
    """Parses `text` with the separator that reveals a header, or else most columns."""
    lines = enumerate(io.StringIO(text[: 2**20], newline=""), 1)
    size_limit = csv.field_size_limit()
    filled = ((n, line[:size_limit]) for n, line in lines if line.strip(f'{_SEPARATORS}" \r\n'))
    first_lines = list(islice(filled, HEADER_SEARCH_ROWS))
    if not first_lines:
        return Table(path, {}, [])

    def parse_first_lines(separator: str) -> list[list[str]]:
        return [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            for _, line in first_lines
        ]

    def score_separator(separator: str) -> tuple[int, bool, int]:
        rows = parse_first_lines(separator)
        has_paths = any(is_image_reference(cell) for cells in rows for cell in cells[:-1])
        return find_named_header(rows, headers)[0], has_paths, get_usual_width(rows)

    separator = max(_SEPARATORS, key=score_separator)
    if score_separator(separator) <= (0, False, 1):
        return build_grid_table(path, _parse_space_separated(text, headers), headers)
    # Titles above the table need not be valid CSV, so parsing starts below them.
    start, header = find_data_start(parse_first_lines(separator), headers)
    first_line = first_lines[start - (header is not None)][0]
    rows = _parse_csv(path, text, separator, first_line)
    return build_grid_table(path, rows, headers, separator=separator)


def _parse_csv(path: Path, text: str, separator: str, first_line: int) -> Iterator[NumberedRow]:
    lines = islice(io.StringIO(text, newline=""), first_line - 1, None)
    # Strict, or an unclosed quote would consume the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line, has_escapes = first_line, "'" in text or "\\u" in text
    try:
        for cells in reader:
            yield line, list(map(from_text, cells)) if has_escapes else cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise NotAnnotationsError(f"{path}, line {line}: {error}. Check its quotes.") from error


def _parse_space_separated(text: str, headers: Collection[str]) -> list[NumberedRow]:
    """Divides each line at the end of its path, since paths and labels may contain spaces."""
    lines = enumerate(map(str.strip, io.StringIO(text, newline="")), 1)
    rows = [(number, from_text(line)) for number, line in lines if line]
    header: list[NumberedRow] = []
    score, index = find_named_header(
        [line.split() for _, line in rows[:HEADER_SEARCH_ROWS]], headers
    )
    if score > 1:
        header, rows = [(rows[index][0], rows[index][1].split())], rows[index + 1 :]
    rows = [(number, line) for number, line in rows if not line.startswith("# ")]
    if all(is_image_reference(line) and " " in line for _, line in rows):  # The label is first.
        return header + [(number, _unquote(line.split(maxsplit=1))) for number, line in rows]

    pairs = [_split_after_path(line) for _, line in rows]
    # Numbers and split names after the label are further columns, if every line has as many.
    field_counts = {_count_fields(rest) for _, rest in pairs}
    extra_count = len(header[0][1]) - 2 if header else min(field_counts) - 1
    if not header and len(field_counts) > 1:
        extra_count = 0
    return header + [
        # An empty label is a cell too, since the first rows decide the table's width.
        (number, _unquote([path, *(rest.rsplit(maxsplit=extra_count) or [""])]))
        for (number, _), (path, rest) in zip(rows, pairs, strict=True)
    ]


def _split_after_path(line: str) -> tuple[str, str]:
    if match := _PATH_FIRST.fullmatch(line):
        return match[1], match[2] or ""
    path, *label = line.rsplit(maxsplit=1)
    return path, "".join(label)


def _count_fields(rest: str) -> int:
    label, *others = rest.split() or [""]
    is_numeric = label.isdecimal() and all(map(str.isdecimal, others))
    if is_numeric or (len(others) > 1 and all(map(str.isdecimal, others))):
        return 1 + len(others)
    return 1 + (bool(others) and others[-1].lower() in SPLIT_NAMES)


def _unquote(cells: list[str]) -> list[str]:
    # Datumaro, which writes CVAT's lists, quotes the stem alone: "my photo".jpg
    return [re.sub(r'^"(.*)"(\.\w+)?$', r"\1\2", cell) if '"' in cell else cell for cell in cells]

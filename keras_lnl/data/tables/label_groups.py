"""Reads labels from several columns: one for each class, tag or annotator."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise

import numpy as np

from keras_lnl.data.images.storage import sample_evenly
from keras_lnl.data.label_encoding import format_first_values, get_comparison_key
from keras_lnl.data.label_normalization import get_class_key, is_unlabelled_name
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.tables.columns import has_distinct_values, parse_boolean
from keras_lnl.data.tables.labels import Labels
from keras_lnl.data.tables.list_cells import parse_label_cell
from keras_lnl.data.tables.table import LABEL_HEADERS, NotAnnotationsError, Table

_ROLES = "annotator|annotation|rater|worker|labell?er|judge|reviewer|reader|coder|expert|user|vote"
_ANNOTATOR_HEADER = re.compile(rf"({_ROLES})([\W_]+\w.*|\d+)|(ann|[arw])[\W_]*\d+", re.IGNORECASE)
# As in `rater_1_confidence` or `user_id`: about an annotator, but not a vote.
_ATTRIBUTE_HEADER = re.compile(
    r".*[\W_](conf|confidence|score|time|seconds|duration|date|notes?|comments?|id|name|email)",
    re.IGNORECASE,
)
_COUNT_WORDS = "votes?|counts?|n|num"
_COUNT_HEADER = re.compile(rf"(?:{_COUNT_WORDS})[._ ](.+)|(.+)[._ ](?:{_COUNT_WORDS})", re.I)
_MAX_COUNT = 10**6
_SAMPLE_SIZE = 2000


def read_flag_columns(table: Table, columns: Sequence[str]) -> Labels | None:
    """The names of the columns that are true in each row, if two or more columns are boolean."""
    flags = {name: found for name in columns if (found := _find_true_rows(table, name)) is not None}
    if len(flags) < 2:
        return None
    # pandas' `get_dummies` writes label_cat, label_dog.
    prefixes, _, suffixes = zip(*(name.partition("_") for name in flags), strict=True)
    has_prefix = len(set(prefixes)) == 1 and prefixes[0].lower() in (*LABEL_HEADERS, "tag", "tags")
    names = suffixes if has_prefix and all(suffixes) and not suffixes[0].isdecimal() else flags
    rows: list[list[str]] = [[] for _ in range(len(table))]
    for name, true_rows in zip(names, flags.values(), strict=True):
        for row in true_rows:
            rows[row].append(name)
    by_column = dict(zip(flags, names, strict=True))
    return Labels(list(map(tuple, rows)), list(flags), "flags", names=by_column)


def _find_true_rows(table: Table, column: str) -> list[int] | None:
    cells, rows = table.columns[column], list[int]()
    values = set(cells)
    if any(parse_boolean(cell) is None for cell in values) or not any(map(str.strip, values)):
        return None
    for value in filter(parse_boolean, values):
        rows += _find_all(cells, value)
    return rows


def _find_all(cells: list[str], value: str) -> Iterator[int]:
    """On a sparse column, `list.index` is several times faster than a loop over the cells."""
    row = -1
    try:
        while True:
            yield (row := cells.index(value, row + 1))
    except ValueError:
        return


def find_annotator_columns(table: Table, columns: Sequence[str]) -> list[str]:
    """The columns with headers such as `annotator_1` or `rater B`, if there are several."""
    named = [name for name in columns if _ANNOTATOR_HEADER.fullmatch(name.strip())]
    votes = [name for name in named if not _ATTRIBUTE_HEADER.fullmatch(name.strip())]
    if len(votes) < 2:
        return []
    # Among other 0/1 columns, such as B1 and B2, the columns A1 and A2 are classes or tags too.
    others = sorted(set(columns) - set(named))
    are_flags = read_flag_columns(table, others) and read_flag_columns(table, votes)
    return [] if are_flags else votes


def resolve_flags(table: Table, flags: Labels, options: SourceOptions) -> Labels:
    """Boolean columns that are not one-hot are tags, or the votes of annotators on two classes."""
    if options.multi_label:
        return flags
    if options.multi_label is None and not _do_columns_agree(table, flags.columns):
        return flags
    if options.multi_label is False or options.label_columns:
        return read_annotator_columns(table, flags.columns)
    raise NotAnnotationsError(
        f"In {table}, the columns {format_first_values(flags.columns)} could be tags, or "
        "annotators' votes on two classes. Pass --multi-label for tags, or --no-multi-label."
    )


def read_column_group(table: Table, columns: list[str], options: SourceOptions) -> Labels | None:
    """Votes or tags from `columns`, if the user chose those or their content shows their kind."""
    is_requested = len(options.label_columns) > 1
    counted = {name: match for name in columns if (match := _COUNT_HEADER.fullmatch(name.strip()))}
    if len(counted) > 1 and (counts := parse_counts(table, list(counted))) is not None:
        counts, headers = _remove_total(counts, list(counted))
        names = [counted[name][1] or counted[name][2] for name in headers]
        if not all(map(str.isdecimal, names)) or not find_annotator_columns(table, headers):
            return _build_count_labels(counts, headers, names)
    if options.multi_label:
        tag_columns = [name for name in columns if re.match("tag|label", name, re.IGNORECASE)]
        columns = columns if is_requested else tag_columns
        if len(columns) < 2:
            return None
        rows = read_annotator_columns(table, columns).rows
        return Labels([tuple(dict.fromkeys(row)) for row in rows], columns, "tags")
    if named := find_annotator_columns(table, columns):
        return read_annotator_columns(table, columns if is_requested else named)
    shared = _find_columns_with_shared_values(table, columns) if len(columns) > 1 else set()
    if not is_requested:
        columns = [name for name in columns if name in shared or could_be_labels(table, name)]
    if len(columns) < 2:
        return None
    if (counts := parse_counts(table, columns)) is not None:
        counts, names = _remove_total(counts, columns)
        if _do_counts_compete(counts) and not _are_sparse_class_indices(table, names, counts):
            return _build_count_labels(counts, names, names)
    # Two columns that agree may be an old and a corrected label.
    if is_requested or (len(shared) == len(columns) > 2 and _do_columns_agree(table, columns)):
        return read_annotator_columns(table, columns)
    return None


def could_be_labels(table: Table, column: str) -> bool:
    """False for ids, notes and constants, in which at most one value recurs."""
    cells = table.columns[column]
    recurring = [cell for cell, count in Counter(cells).items() if count > 1 and cell.strip()]
    return len(recurring) > 1 and not has_distinct_values(cells)


def _find_columns_with_shared_values(table: Table, columns: list[str]) -> set[str]:
    """Those in which most of the filled cells have a value that another column has too."""
    counts = {name: Counter(filter(None, table.columns[name])) for name in columns}
    keys = {name: {cell: get_class_key(cell) for cell in counts[name]} for name in columns}
    column_counts = Counter(key for name in columns for key in set(keys[name].values()))

    def count_shared(name: str) -> int:
        return sum(n for cell, n in counts[name].items() if column_counts[keys[name][cell]] > 1)

    return {name for name in columns if 2 * count_shared(name) > counts[name].total()}


def read_annotator_columns(table: Table, columns: list[str]) -> Labels:
    rows: list[list[str]] = [[] for _ in range(len(table))]
    annotators: list[list[str]] = [[] for _ in range(len(table))]
    for name in columns:
        cells, annotator = table.columns[name], name.strip()
        parsed = {cell: parse_label_cell(cell) for cell in set(cells)}
        for row, cell in enumerate(cells):
            for label in parsed[cell] if cell else ():
                rows[row].append(label)
                annotators[row].append(annotator)
    return Labels(
        list(map(tuple, rows)),
        columns,
        "annotators",
        counts=[(1,) * len(row) for row in rows],
        annotators=list(map(tuple, annotators)),
    )


def _do_columns_agree(table: Table, columns: list[str]) -> bool:
    """Whether the columns have equal values well above chance, as annotators' columns do.

    It is Cohen's kappa between neighbouring votes, with each column's own frequencies.
    """
    rows = sample_evenly(len(table), _SAMPLE_SIZE)
    votes: dict[int, list[tuple[str, object]]] = {row: [] for row in rows}
    frequencies = {}
    for name in columns:
        cells = table.columns[name]
        sample = {row: cells[row] for row in rows}
        keys = {c: get_class_key(c) for c in set(sample.values()) if not is_unlabelled_name(c)}
        counts = Counter(keys[cell] for cell in sample.values() if cell in keys)
        frequencies[name] = {key: count / counts.total() for key, count in counts.items()}
        for row, cell in sample.items():
            votes[row] += [(name, keys[cell])] if cell in keys else []
    pairs = [pair for row in votes.values() for pair in pairwise(row)]
    chance = sum(
        count * sum(p * frequencies[second].get(key, 0) for key, p in frequencies[first].items())
        for (first, second), count in Counter((a[0], b[0]) for a, b in pairs).items()
    )
    return sum(a[1] == b[1] for a, b in pairs) - chance > 0.2 * (len(pairs) - chance)


def parse_counts(table: Table, columns: list[str]) -> np.ndarray | None:
    """Shape `(rows, columns)`, or None unless each cell is a whole number from 0, or empty."""
    counts = []
    for name in columns:
        values = {}
        for cell in set(table.columns[name]):
            value = get_comparison_key(cell) or 0.0
            if isinstance(value, str) or not (value.is_integer() and 0 <= value <= _MAX_COUNT):
                return None
            values[cell] = int(value)
        counts.append(np.fromiter(map(values.__getitem__, table.columns[name]), np.int32))
    return np.stack(counts, axis=1)


def _remove_total(counts: np.ndarray, columns: list[str]) -> tuple[np.ndarray, list[str]]:
    """The sum of the other columns, such as pandas' `All`, would be a class with the majority."""
    is_total = (2 * counts == counts.sum(axis=1, keepdims=True)).all(axis=0)
    if len(columns) < 3 or is_total.sum() != 1:
        return counts, columns
    return counts[:, ~is_total], list(compress(columns, ~is_total))


def _do_counts_compete(counts: np.ndarray) -> bool:
    """Classes share an image's votes, so their counts are often 0 and correlate negatively.

    Annotators' class indices correlate positively, and other integer columns hardly at all.
    """
    totals = counts.sum(axis=1)
    counts, totals = counts[totals > 0], totals[totals > 0]
    if len(totals) < 2 or counts.max() < 2:
        return False
    is_sparse = totals.var() == 0 or np.mean(counts == 0) > 0.15
    return bool(is_sparse and totals.var() < 0.7 * counts.var(axis=0).sum())


def _are_sparse_class_indices(table: Table, columns: list[str], values: np.ndarray) -> bool:
    """With most cells empty, annotators' columns of class indices compete as counts do.

    Unlike counts, a row's filled cells then are often equal and above 1, or all 0.
    """
    rows = sample_evenly(len(table), _SAMPLE_SIZE)
    is_filled = np.array([[bool(table.columns[name][row]) for name in columns] for row in rows])
    is_partial = is_filled.any(axis=1) & ~is_filled.all(axis=1)
    filled = [
        row[mask] for row, mask in zip(values[rows][is_partial], is_filled[is_partial], strict=True)
    ]
    pairs = [pair for row in filled for pair in pairwise(row.tolist())]
    equal_count = sum(first == second > 1 for first, second in pairs)
    return 5 * equal_count > len(pairs) or 50 * sum(not row.any() for row in filled) > len(filled)


def _build_count_labels(counts: np.ndarray, columns: list[str], names: list[str]) -> Labels:
    indices = [np.flatnonzero(row) for row in counts]
    return Labels(
        [tuple(names[index] for index in row.tolist()) for row in indices],
        columns,
        "counts",
        counts=[tuple(row[found].tolist()) for row, found in zip(counts, indices, strict=True)],
    )

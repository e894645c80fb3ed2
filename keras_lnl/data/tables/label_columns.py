"""Decides which columns of a table hold the labels and the annotators."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from keras_lnl.data.label_encoding import format_first_values, get_comparison_key
from keras_lnl.data.label_normalization import merge_annotator_spellings
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.tables.columns import (
    SAMPLE_SIZE,
    SPLIT_FLAGS,
    find_path_columns,
    get_requested_column,
    has_distinct_values,
    parse_boolean,
    parse_flags,
)
from keras_lnl.data.tables.label_groups import (
    could_be_labels,
    find_annotator_columns,
    parse_counts,
    read_column_group,
    read_flag_columns,
    resolve_flags,
)
from keras_lnl.data.tables.label_lists import read_label_column
from keras_lnl.data.tables.labels import Labels
from keras_lnl.data.tables.list_cells import is_list_cell, parse_label_cell
from keras_lnl.data.tables.table import LABEL_HEADERS, NoLabelsError, NotAnnotationsError, Table
from keras_lnl.data.tables.tag_pairs import TAG_HEADERS, read_presence_column, read_tag_pairs

_ANNOTATOR_HEADERS = (
    *("annotator", "annotator id", "annotator name", "worker", "worker id", "rater", "rater id"),
    *("completed by", "labeler", "labeller"),
)
_COUNT_HEADERS = ("count", "votes", "vote count", "num votes", "n votes", "n", "frequency")
_REVIEW_HEADERS = ("confirmed", "flagged", "exclude")
# These could also be the names of classes or tags.
_NOUN_HEADERS = ("note", "notes", "comment", "date", "license", "worker", "size")
_METADATA_HEADERS = (
    *(*_ANNOTATOR_HEADERS, *SPLIT_FLAGS, *_REVIEW_HEADERS, *_NOUN_HEADERS),
    *("", "id", "index", "unnamed: 0", "task", "task id", "annotation id", "created at", "url"),
    *("updated at", "lead time", "agreement", "width", "height", "fold", "confidence"),
    *("total", "total votes"),
)


def read_labels(
    table: Table, options: SourceOptions, image_column: str | None, excluded: Collection[str | None]
) -> Labels:
    """The labels in the requested columns, a known one, a group of columns or the only candidate.

    Args:
        excluded: Further columns that have another role.
    """
    annotator_column = _find_annotator_column(table, options)
    images = table.columns[image_column] if image_column else range(len(table))
    has_repeats = len(set(images)) < len(table)
    excluded = {image_column, *excluded}
    cells = table.columns[annotator_column] if annotator_column else []
    if not (options.annotator_column or has_repeats) and parse_flags(cells):
        labels = _choose_labels(table, options, excluded, images, has_repeats)
        if labels.form == "flags" and annotator_column in labels.columns:
            return labels  # A class or tag is called `worker`.
    parsed = {cell: parse_label_cell(cell) for cell in set(cells) if cell.strip()}
    lists = {cell: names for cell, names in parsed.items() if is_list_cell(cell, names)}
    if lists and options.multi_label is None:
        options = replace(options, multi_label=False)
    labels = _choose_labels(table, options, {*excluded, annotator_column}, images, has_repeats)
    if labels.form == "column" and has_repeats and not (labels.counts or options.multi_label):
        labels = _add_count_column(table, labels)
    if annotator_column is None or labels.annotators:
        return labels
    return _add_annotators(table, labels, annotator_column, {} if options.multi_label else lists)


def _add_annotators(
    table: Table, labels: Labels, column: str, lists: Mapping[str, tuple[str, ...]]
) -> Labels:
    """`lists` has the items of each cell that lists an annotator for each of its row's labels."""
    cells = table.columns[column]
    keys = list(zip(cells, map(len, labels.rows), strict=True))
    names = merge_annotator_spellings(name for cell in cells for name in lists.get(cell, (cell,)))
    # The tuples are shared, since a table may have millions of votes.
    tuples = {}
    for cell, length in dict.fromkeys(keys):
        items = lists.get(cell, (cell,) * length)
        if len(items) != length:
            problem = f"{column} lists {len(items):,} annotator(s) for {length:,} label(s)."
            raise table.make_error(keys.index((cell, length)), problem)
        tuples[cell, length] = tuple(names[item] for item in items)
    return replace(labels, annotators=[tuples[key] for key in keys], annotator_column=column)


def drop_absent_vote_columns(table: Table, options: SourceOptions) -> SourceOptions:
    """For a table that may have plain labels, where the options name another table's votes."""
    if options.annotator_column and not table.find_columns([options.annotator_column]):
        options = replace(options, annotator_column=None)
    if len(options.label_columns) > 1 and not table.find_columns(options.label_columns):
        options = replace(options, label_columns=())
    return options


def _find_annotator_column(table: Table, options: SourceOptions) -> str | None:
    if options.annotator_column:
        return get_requested_column(table, options.annotator_column, "--annotator-column")
    column = table.find_column(_ANNOTATOR_HEADERS)
    return None if column in table.find_columns(options.label_columns) else column


def _choose_labels(
    table: Table,
    options: SourceOptions,
    excluded: Collection[str | None],
    images: Sequence[object],
    has_repeats: bool,
) -> Labels:
    requested = [get_requested_column(table, n, "--label-column") for n in options.label_columns]
    if len(requested) > 1:
        flags = read_flag_columns(table, requested)
        if (
            flags
            and flags.columns == requested
            and (options.multi_label or not find_annotator_columns(table, requested))
        ):
            return flags if _is_single_label(flags) else resolve_flags(table, flags, options)
    ignored = {*excluded, *table.find_columns(_METADATA_HEADERS), *find_path_columns(table)}
    candidates = requested * (len(requested) > 1) or [n for n in table.columns if n not in ignored]
    nested = [name for name in table.columns if name.endswith(".label")]
    column = None if len(requested) > 1 else next(iter(requested), None)
    if not requested:
        column = table.find_column(LABEL_HEADERS) or (nested[0] if len(nested) == 1 else None)
    if column and (pairs := read_tag_pairs(table, column, images, options)):
        return pairs
    has_tag_rows = options.multi_label and has_repeats and len(requested) < 2
    if has_tag_rows and (pairs := read_presence_column(table, column, candidates, images)):
        return pairs
    could_be_votes = column is None and not options.multi_label
    is_group = len(requested) > 1 or (could_be_votes and find_annotator_columns(table, candidates))
    if not is_group and (flags := _choose_flags(table, column, options, excluded, candidates)):
        return flags
    is_inferred = column is None
    if column is None:
        if group := read_column_group(table, candidates, options):
            return group
        _check_flags(table, candidates)
        column = _infer_label_column(table, candidates, options)
    labels = read_label_column(table, column, options, has_repeated_images=has_repeats)
    return replace(labels, is_inferred=is_inferred and column not in table.class_names)


def _add_count_column(table: Table, labels: Labels) -> Labels:
    """A table may have a row for each image and class, with the number of votes."""
    columns = [name for name in table.find_columns(_COUNT_HEADERS) if name not in labels.columns]
    if not columns or (counts := parse_counts(table, columns[:1])) is None:
        return labels
    values = counts[:, 0].tolist()
    rows = [row if count else () for row, count in zip(labels.rows, values, strict=True)]
    repeated = [(count,) * len(row) for row, count in zip(rows, values, strict=True)]
    return replace(labels, rows=rows, counts=repeated)


def _choose_flags(
    table: Table,
    column: str | None,
    options: SourceOptions,
    excluded: Collection[str | None],
    candidates: list[str],
) -> Labels | None:
    """The reading as 0/1 columns, if there is no label `column` or that is itself one of them."""
    # Of the usual label headers, only `target` is also a plausible class name.
    label_columns = table.find_columns(set(LABEL_HEADERS) - {"target"})
    is_label_column = column in label_columns and not options.multi_label
    if column is not None and (is_label_column or not parse_flags(table.columns[column])):
        return None
    excluded = {*excluded, *table.find_columns(_REVIEW_HEADERS)}
    # A class may have the name of a metadata column, such as `date`.
    labels = read_flag_columns(table, [name for name in table.columns if name not in excluded])
    if labels is None:
        return None
    if not _is_single_label(labels):
        allowed = {*candidates, *table.find_columns(_NOUN_HEADERS)}
        columns = [name for name in labels.columns if name in allowed]
        if columns != labels.columns and (labels := read_flag_columns(table, columns)) is None:
            return None
    is_single_label = _is_single_label(labels)
    others = [name for name in candidates if name not in labels.names]
    if column is not None and not options.multi_label:
        # Among other columns, `target` beside its complement is still a binary label.
        is_group = options.label_columns or not others or len(labels.columns) > 2
        return labels if is_single_label and is_group and column in labels.columns else None
    if others and read_column_group(table, candidates, replace(options, multi_label=None)):
        return None  # Some columns of vote counts or of class indices may have only 0 and 1.
    if not (is_single_label and all(labels.rows)):
        _check_flags(table, others, len(labels.columns))
    if is_single_label or options.multi_label:
        return labels
    if any(could_be_labels(table, name) for name in others):
        return None
    return resolve_flags(table, labels, options) if max(map(len, labels.rows)) > 1 else labels


def _check_flags(table: Table, candidates: list[str], valid_count: int = 0) -> None:
    """Reports a stray value in 0/1 columns, which would otherwise remove its whole class.

    Args:
        valid_count: The number of 0/1 columns apart from `candidates`.
    """
    strays = {}
    for name in candidates:
        values = {cell: parse_boolean(cell) for cell in set(table.columns[name])}
        rows = [row for row, cell in enumerate(table.columns[name]) if values[cell] is None]
        if len(rows) <= len(table) / 5 and True in values.values():
            strays[name] = rows
    for name, rows in strays.items():
        if rows and valid_count + len(strays) > 1:
            cell = table.columns[name][rows[0]]
            is_number = not isinstance(get_comparison_key(cell), str)
            hint = " For votes, give whole counts under headers such as cat_votes." * is_number
            raise table.make_error(
                rows[0], f"the 0/1 column {name!r} has {cell!r}. Use 0 or 1." + hint
            )


def _infer_label_column(table: Table, candidates: list[str], options: SourceOptions) -> str:
    columns = table.columns
    candidates = [name for name in candidates if any(columns[name])]
    # With many tags, most lists are distinct.
    tags = [name for name in table.find_columns(TAG_HEADERS) if name in candidates]
    if len(candidates) > 1 or len(table) > SAMPLE_SIZE:
        candidates = [name for name in candidates if not has_distinct_values(columns[name])]
    if tags and (options.multi_label or not candidates):
        return tags[0]
    if len(candidates) > 1:
        candidates = [name for name in candidates if len(set(columns[name])) > 1] or candidates
    text = [
        name
        for name in candidates
        if any(isinstance(get_comparison_key(cell), str) for cell in set(columns[name]))
    ]
    candidates = (
        [name for name in candidates if name in table.class_names]
        or [name for name in candidates if re.search("label|class|categor", name, re.IGNORECASE)]
        or (not table.has_header and text)  # Tiny ImageNet lists a box after the label.
        or candidates
    )
    if len(candidates) == 1:
        return candidates[0]
    if candidates and options.multi_label:
        raise NotAnnotationsError(
            f"In {table}, the tags could be in any of the columns "
            f"{format_first_values(candidates, 10)}. Name each column of tags with --label-column. "
            "A column for one tag must hold only 0 and 1."
        )
    if candidates:
        raise NotAnnotationsError(
            f"In {table}, the labels could be in any of the columns "
            f"{format_first_values(candidates, 10)}. Choose one with --label-column, or repeat "
            "that for each annotator's column. For 0/1 columns of tags, pass --multi-label. "
            "Name columns of vote counts as in cat_votes."
        )
    raise NoLabelsError(
        f"{table} has no label column among {format_first_values(columns, 10)}. "
        "Add the header 'label', or name the column with --label-column."
    )


def _is_single_label(labels: Labels) -> bool:
    counts = list(map(len, labels.rows))
    return max(counts) == 1 and 2 * sum(counts) > len(counts)

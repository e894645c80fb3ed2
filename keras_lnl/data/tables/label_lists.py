"""Parses one column of labels, whose cells may be lists of tags or of anonymous votes."""

from collections.abc import Collection

from keras_lnl.data.label_normalization import find_tag_delimiter
from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.tables.labels import Labels, name_class_indices
from keras_lnl.data.tables.list_cells import is_list_cell, parse_label_cell
from keras_lnl.data.tables.table import NotAnnotationsError, Table, normalize_header


def read_label_column(
    table: Table, column: str, options: SourceOptions, *, has_repeated_images: bool
) -> Labels:
    cells = table.columns[column]
    parsed = {cell: parse_label_cell(cell) for cell in set(cells) - set(options.class_names)}
    texts = {cell: labels[0] for cell, labels in parsed.items() if not is_list_cell(cell, labels)}
    delimiter = _choose_delimiter(set(texts.values()), column, options, has_repeated_images)
    if delimiter:
        for cell, text in texts.items():
            parsed[cell] = tuple(filter(None, map(str.strip, text.split(delimiter))))
    _check_no_indicator_lists(table, column, set(parsed.values()), options)
    is_votes = _are_vote_lists([parsed[cell] for cell in cells if cell in parsed], options)
    if not is_votes:
        parsed = {cell: tuple(dict.fromkeys(labels)) for cell, labels in parsed.items()}
    rows = [parsed[cell] if cell in parsed else (cell,) for cell in cells]
    counts = [(1,) * len(row) for row in rows] if is_votes else None
    labels = Labels(rows, [column], counts=counts, delimiter=delimiter)
    names = {str(index): str(name) for index, name in enumerate(table.class_names.get(column, ()))}
    return name_class_indices(table, labels, names) if names else labels


def _choose_delimiter(
    texts: Collection[str], column: str, options: SourceOptions, has_repeated_images: bool
) -> str | None:
    if all(text.replace(" ", "").isdecimal() for text in texts):
        return " " if any(" " in text for text in texts) else None
    # With a row for each tag, a comma or a space is a part of its name.
    expects_lists = bool(options.multi_label) and not has_repeated_images
    has_plural_header = normalize_header(column) in ("labels", "tags", "votes")
    extra_delimiters = "/ " if expects_lists else " " * has_plural_header
    certain = (each for each in ";|\n," * expects_lists if any(each in text for text in texts))
    return next(certain, None) or find_tag_delimiter(
        {*texts, *options.class_names}, extra_delimiters
    )


def _check_no_indicator_lists(
    table: Table, column: str, lists: set[tuple[str, ...]], options: SourceOptions
) -> None:
    """The items of a vector such as `[0, 1, 1]` would be read as the labels 0 and 1."""
    lengths = set(map(len, lists)) - {0}
    if options.multi_label is False or len(lengths) != 1 or max(lengths) < 2:
        return
    if {label for labels in lists for label in labels} <= {"0", "1", "True", "False"}:
        raise NotAnnotationsError(
            f"In {table}, the column {column!r} has lists of {max(lengths):,} values, each 0 or 1. "
            "If a value stands for a class or a tag, give each its own column. If they are "
            "annotators' votes on two classes, pass --no-multi-label."
        )


def _are_vote_lists(rows: list[tuple[str, ...]], options: SourceOptions) -> bool:
    """Annotators often agree, whereas a list repeats a tag only by mistake."""
    lists = [row for row in rows if len(row) > 1]
    if options.multi_label is not None:
        return bool(lists) and not options.multi_label
    return 3 * sum(len(set(row)) < len(row) for row in lists) > len(lists)

"""Reads a table with a row for each pair of an image and a tag, and 0 or 1 for it."""

from collections.abc import Sequence

from keras_lnl.data.source_options import SourceOptions
from keras_lnl.data.tables.columns import parse_flags
from keras_lnl.data.tables.labels import Labels
from keras_lnl.data.tables.table import Table

TAG_HEADERS = ("tags", "tag")
_PRESENCE_HEADERS = ("value", "present", "is present", "presence", "applies", "confidence")


def read_tag_pairs(
    table: Table, column: str, images: Sequence[object], options: SourceOptions
) -> Labels | None:
    """The tags, if a row has one in the column `tag`, and 0 or 1 for it in `column`."""
    tag_column = table.find_column(["tag"])
    if not tag_column or tag_column == column or not (flags := parse_flags(table.columns[column])):
        return None
    tags = list(map(str.strip, table.columns[tag_column]))
    # With one tag for each image, it may be a note beside a binary label.
    if not options.multi_label and len(set(zip(images, tags, strict=True))) == len(set(images)):
        return None
    return _build_pair_labels(table, tag_column, column, flags)


def read_presence_column(
    table: Table, column: str | None, candidates: list[str], images: Sequence[object]
) -> Labels | None:
    """The tags, if a 0/1 column says which of the rows apply, as after pandas' `melt`."""
    flags = {name: parse_flags(table.columns[name]) for name in candidates}
    texts = [name for name in candidates if flags[name] is None]
    tag_column = column or table.find_column(TAG_HEADERS) or (texts[0] if len(texts) == 1 else None)
    if tag_column is None:
        return None
    columns = table.find_columns(_PRESENCE_HEADERS)
    # If every image lists every tag, the rows alone say nothing.
    if len(table) == len(set(images)) * len(set(table.columns[tag_column])):
        columns += [name for name in candidates if flags[name]]
    for name in columns:
        values = parse_flags(table.columns[name]) if name != tag_column else None
        if values and any(values) and not all(values):
            return _build_pair_labels(table, tag_column, name, values)
    return None


def _build_pair_labels(table: Table, tag_column: str, column: str, flags: list[bool]) -> Labels:
    tags = map(str.strip, table.columns[tag_column])
    rows = [(tag,) * bool(tag and flag) for tag, flag in zip(tags, flags, strict=True)]
    return Labels(rows, [tag_column, column], "pairs")

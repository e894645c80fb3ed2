"""Names the class indices in a table from a list beside it, such as `classes.txt`."""

import re
from dataclasses import replace
from pathlib import Path

from keras_lnl.data.images.file_names import SUFFIX_PATTERN
from keras_lnl.data.tables.labels import Labels, name_class_indices
from keras_lnl.data.tables.reader import read_text
from keras_lnl.data.tables.table import Table

_FILE_NAMES = ("classes.txt", "class_names.txt", "classnames.txt", "synsets.txt", "labels.txt")
_NUMBERED_LINE = re.compile(r"([0-9]+)[\s,:]+(.+)")


def apply_class_list(table: Table, labels: Labels, root: Path) -> Labels:
    """Replaces integer labels by names, if the table's directory or `root` has a list of them."""
    values = {label for row in labels.rows for label in row} - {"-1"}
    if table.class_names or not values or not all(map(str.isdecimal, values)):
        return labels
    for path in (
        directory / name for directory in (table.path.parent, root) for name in _FILE_NAMES
    ):
        if path == table.path or not path.is_file():
            continue
        text = read_text(path)
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if not lines or re.search(SUFFIX_PATTERN, text) or values <= set(lines):
            continue
        numbered = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
        numbers = [int(match[1]) for match in numbered]
        if numbers in (list(range(len(lines))), list(range(1, len(lines) + 1))):
            names = {match[1]: match[2] for match in numbered}
        else:
            # Indices from 1 are recognised by the last class, which is out of range from 0.
            first_index = int(str(len(lines)) in values and "0" not in values)
            names = {str(index): line for index, line in enumerate(lines, first_index)}
        return replace(name_class_indices(table, labels, names), class_list=path)
    return labels

"""Parses a cell that holds a list, as JSON, Python or NumPy prints it."""

import ast
import json
import re

from keras_lnl.data.tables.table import format_cell

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_SCALAR = rf"{_STRING}|-?[0-9]+(?:\.[0-9]*)?"
_NUMPY_ARRAY = re.compile(rf"\[\s*(?:{_SCALAR})(?:\s+(?:{_SCALAR}))+\s*\]")
# The first group skips strings, whose content must not change.
_NUMPY_SCALAR = re.compile(rf"({_STRING})|np\.\w+\(({_SCALAR})\)")
# Only tuples of strings: `(1, 2)` may be the name of a class.
_LIST_START = re.compile(r"""[\[{]|\((?:np\.|['"].*,)|(?:set)?\(\)$""")


def parse_label_cell(cell: str) -> tuple[str, ...]:
    """The labels in a cell: its text, or the items of a list."""
    text = cell.strip()
    if _LIST_START.match(text):
        for parse in (json.loads, _parse_python_literal):
            try:
                return _extract_labels(parse(text))
            except (ValueError, SyntaxError, TypeError, KeyError, RecursionError):
                continue
    return (text,) if text else ()


def is_list_cell(cell: str, labels: tuple[str, ...]) -> bool:
    """Whether `parse_label_cell` gave `labels` as the items of a list, which may be empty."""
    return labels != (cell.strip(),)


def _parse_python_literal(text: str) -> object:
    # An array has no commas, so Python would concatenate its strings.
    if _NUMPY_ARRAY.fullmatch(text):
        return [ast.literal_eval(item) for item in re.findall(_SCALAR, text)]
    return ast.literal_eval(_NUMPY_SCALAR.sub(lambda match: match[1] or match[2], text))


def _extract_labels(value: object) -> tuple[str, ...]:
    if isinstance(value, set):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return tuple(label for item in value for label in _extract_labels(item))
    if isinstance(value, dict):  # Label Studio has `choices`, and FiftyOne has `label`.
        return _extract_labels(value["choices"] if "choices" in value else value["label"])
    text = format_cell(value).strip()
    return (text,) if text else ()

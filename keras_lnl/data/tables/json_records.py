"""Turns a JSON document into one record per image or annotation."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_lnl.data.images.file_names import is_image_reference
from keras_lnl.data.split_names import parse_split
from keras_lnl.data.tables.table import (
    LABEL_HEADERS,
    PATH_HEADERS,
    NotAnnotationsError,
    Table,
    build_table,
    format_cell,
)

_Records = Iterator[dict[str, Any]]


def build_json_table(path: Path, document: Any) -> Table:
    match document:
        case [
            {"data": dict(), "annotations": list()} | {"data": dict(), "completions": list()},
            *_,
        ]:
            return build_table(path, _flatten_label_studio_tasks(document))
        case {"items": list(items), "categories": {"label": {"labels": list(labels)}}}:
            names = [label["name"] for label in labels]
            return build_table(path, _flatten_datumaro_items(items), class_names={"label": names})
        case {"labels": dict(labels)} if document.keys() <= {"labels", "classes"}:  # FiftyOne
            class_names = {"label": names} if (names := document.get("classes")) else {}
            return _build_mapping_table(path, labels, "label", class_names)
        case {"columns": list(names), "data": list(values)}:  # pandas' "split" orientation
            return build_table(
                path, (dict(zip(map(str, names), row, strict=True)) for row in values)
            )
        case [dict(), *_]:
            return build_table(path, document)
        case [list(), *_]:
            rows = ({str(n): cell for n, cell in enumerate(row, 1)} for row in document)
            return build_table(path, rows, has_header=False)
        case dict():
            return _build_object_table(path, document)
    raise NotAnnotationsError(f"{path} is neither a list of objects nor a map of paths to labels.")


def _build_object_table(path: Path, document: dict[str, Any]) -> Table:
    values = list(document.values())
    if "train" in document and all(
        _is_record_list(document[key]) for key in document if parse_split(key)
    ):
        splits = [key for key in document if parse_split(key)]
        return build_table(path, (row | {"split": key} for key in splits for row in document[key]))
    if len(lists := [value for value in values if _is_record_list(value) and len(value) > 1]) == 1:
        return build_table(path, lists[0])  # As in {"samples": [...]}
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):  # The default of pandas' `to_json`
            rows = ({name: document[name].get(key) for name in document} for key in values[0])
            return build_table(path, rows)
        # CVAT's YOLO classification export: {id: {"path": ..., "labels": [...]}}
        return build_table(path, ({"id": key} | value for key, value in document.items()))
    if values and all(
        isinstance(value, list) and len(value) == len(values[0]) > 1 for value in values
    ):
        columns = {name: list(map(format_cell, value)) for name, value in document.items()}
        table = Table(path, columns, range(1, len(values[0]) + 1), "record")
        if table.find_columns(LABEL_HEADERS):
            return table
    # The values could be captions or checksums, unless the file's name says that they are labels.
    header = "label" if "label" in path.stem.lower() else "value"
    return _build_mapping_table(path, document, header, {})


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value[:1])


def _build_mapping_table(
    path: Path, labels: dict[str, Any], header: str, class_names: Mapping[str, Sequence[str]]
) -> Table:
    records = ({"path": key, header: format_cell(label)} for key, label in labels.items())
    return build_table(path, records, class_names=class_names)


def _flatten_label_studio_tasks(tasks: list[dict[str, Any]]) -> _Records:
    """A record per annotation, with a column per `Choices` control, as in the tool's own CSV."""
    for task in tasks:
        # Other fields are dropped: one may hold the label that the task had before annotation.
        inputs = {key: value for key, value in task["data"].items() if _is_input(key, value)}
        annotations = task.get("annotations", task.get("completions")) or []
        completed = [a for a in annotations if not (a.get("was_cancelled") or a.get("skipped"))]
        for annotation in completed or [{}]:
            choices = {
                result.get("from_name", "choice"): result["value"]["choices"]
                for result in annotation.get("result") or []
                if "choices" in result.get("value", {})
            }
            user = annotation.get("completed_by")
            name = user.get("email") or user.get("id") if isinstance(user, dict) else user
            origin = {"annotator": format_cell(name), "annotation_id": annotation.get("id")}
            yield inputs | choices | origin


def _is_input(key: str, value: Any) -> bool:
    """Whether a field of a task's data names its image or its split."""
    text = format_cell(value)
    is_path = "/" in text or is_image_reference(text) or key in PATH_HEADERS
    return is_path or bool(parse_split(text, strict=True))


def _flatten_datumaro_items(items: list[dict[str, Any]]) -> _Records:
    for item in items:
        labels = [a["label_id"] for a in item.get("annotations", []) if a["type"] == "label"]
        yield {"path": item.get("image", {}).get("path") or item["id"], "label": labels}

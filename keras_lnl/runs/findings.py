"""Reads a run's tables back, in the row order that its source has now."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from keras_lnl.cleaning.corrections import Findings
from keras_lnl.data.images.file_index import ImageFileIndex
from keras_lnl.data.label_encoding import UNLABELLED
from keras_lnl.data.split_names import parse_split
from keras_lnl.data.tables.columns import parse_boolean
from keras_lnl.data.tables.reader import read_tables
from keras_lnl.errors import InputError
from keras_lnl.runs.run_directory import RunDirectory

type Columns = dict[str, list[str]]


def read_findings(
    run: RunDirectory, train: ImageFileIndex, review: Path | None, *, has_own_labels: bool
) -> Findings:
    """Joins the run's tables to `train` on the ids. Older runs lack some columns and files.

    Args:
        review: The report's download, which may dismiss some of the leaks.
        has_own_labels: Whether `--labels` or `--noise` replaced the source's labels. If not, a
            label that differs has been edited in the source since the run, and is kept.
    """
    ids = list(map(str, train.ids.tolist()))
    columns = _read_columns(run.labels, "id", "given", "suggested", *["tag"] * train.multi_label)
    if "tag" in columns and not train.multi_label:
        raise InputError(f"{run.labels} has tags, but the run's source no longer does.")
    row_by_id = {each: row for row, each in enumerate(ids)}
    rows = np.array([row_by_id.get(each, -1) for each in columns["id"]], int)
    if not (rows >= 0).any():
        raise InputError(f"None of the images in {run.labels} is in the run's source any more.")

    def get_column(name: str, default: str = "") -> np.ndarray:
        """Each image's last cell that is neither empty nor 0. With tags, it has several rows."""
        values = np.full(len(ids), default, object)
        cells = np.array(columns.get(name, [""] * len(rows)), object)
        for mask in cells == "0", (cells != "") & (cells != "0"):
            values[rows[mask & (rows >= 0)]] = cells[mask & (rows >= 0)]
        return values

    audited = np.isin(np.arange(len(ids)), rows)
    read_labels = _read_tags if train.multi_label else _read_classes
    given = read_labels(columns, "given", rows, train, train.labels)
    is_current = has_own_labels | (given == train.labels)
    issues, quality_issues = get_column("issue"), get_column("quality_issue", "exclude")
    reasons = np.where(issues == "out_of_class", issues, quality_issues)
    try:
        groups = get_column("duplicate_group", "-1").astype(int)
        cells = columns.get("clean_probability", [""] * len(rows))
        probabilities = np.array([cell or "0" for cell in cells], float)
    except ValueError as error:
        raise InputError(f"{run.labels} is corrupt ({error}). Copy the run again.") from error
    clean_probability = audited.astype(float)
    np.minimum.at(clean_probability, rows[rows >= 0], probabilities[rows >= 0])
    leaks = _read_leaks(run, _read_dismissed_leaks(review))
    # `duplicate_of` names one training copy, and its group has the others.
    group_leaks = {g: leaks[i] for i, g in zip(ids, groups, strict=True) if g >= 0 and i in leaks}
    earlier = set(_read_columns(run.excluded, "id")["id"])
    suggested = read_labels(columns, "suggested", rows, train, given)
    return Findings(
        audited=audited,
        given=np.where(is_current, given, train.labels),
        suggested=np.where(is_current, suggested, train.labels),
        clean_probability=clean_probability,
        exclusion_reasons=np.where(get_column("exclude") == "1", reasons, ""),
        excluded_earlier=np.array([each in earlier for each in ids]),
        groups=groups,
        leaks=np.array(
            [leaks.get(i) or group_leaks.get(g, "") for i, g in zip(ids, groups, strict=True)], "O"
        ),
    )


def _read_classes(
    columns: Columns, name: str, rows: np.ndarray, train: ImageFileIndex, defaults: np.ndarray
) -> np.ndarray:
    indices = {"": UNLABELLED} | {each: index for index, each in enumerate(train.class_names)}
    labels = defaults.copy()
    for row, cell in zip(rows.tolist(), columns[name], strict=True):
        if row >= 0 and cell in indices:
            labels[row] = indices[cell]
    return labels


def _read_tags(
    columns: Columns, name: str, rows: np.ndarray, train: ImageFileIndex, defaults: np.ndarray
) -> np.ndarray:
    indices = {each: index for index, each in enumerate(train.class_names)}
    tags = np.array([indices.get(cell, -1) for cell in columns["tag"]], int)
    is_known = (rows >= 0) & (tags >= 0)
    labels = defaults.copy()
    # The table may omit the pairs that are absent beyond doubt.
    labels[np.ix_(np.unique(rows[is_known]), np.unique(tags[is_known]))] = 0
    labels[rows[is_known], tags[is_known]] = np.array(columns[name], object)[is_known] == "1"
    return labels


def _read_leaks(run: RunDirectory, dismissed: Collection[tuple[str | None, str]]) -> dict[str, str]:
    """The id of a held-out copy, by the id of the training image."""
    columns = _read_columns(run.held_out_labels, "id", "duplicate_of")
    splits = columns.get("split", [""] * len(columns["id"]))
    records = zip(splits, columns["id"], columns["duplicate_of"], strict=True)
    return {copy: image for split, image, copy in records if (split, image) not in dismissed}


def _read_dismissed_leaks(review: Path | None) -> set[tuple[str | None, str]]:
    """The split and id of each image that is excluded, or that is not a copy after all."""
    dismissed = set()
    is_table = review and review.is_file() and review.suffix.lower() not in (".pt", ".npy")
    for table in read_tables(review) if review and is_table else []:
        names = [table.find_column([name]) for name in ("split", "id", "false_leak", "exclude")]
        if all(names):
            for split, image, *flags in zip(*(table.columns[str(n)] for n in names), strict=True):
                if any(map(parse_boolean, flags)):
                    dismissed.add((parse_split(split), image))
    return dismissed


def _read_columns(path: Path, *required_columns: str) -> Columns:
    for table in read_tables(path, required_columns) if path.exists() else []:
        if missing := [name for name in required_columns if name not in table.columns]:
            raise InputError(f"{path} has no column {missing[0]!r}. Copy the run again.")
        return table.columns
    return {name: [] for name in required_columns}

"""The data that the page's scripts read: the cards, and a compressed table of all rows."""

import base64
import gzip
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_lnl.data.dataset import Images
from keras_lnl.data.tables.writer import as_text
from keras_lnl.report.annotators import VoteIndex, list_annotators
from keras_lnl.report.class_task import ClassTask
from keras_lnl.report.held_out import HeldOutCards
from keras_lnl.report.original_files import OriginalFiles
from keras_lnl.report.sections import MAX_SUSPECTS, choose_rows, get_rows_by_group
from keras_lnl.report.task import Task
from keras_lnl.report.thumbnails import make_thumbnails


def build_review_data(
    task: Task,
    held_out: HeldOutCards,
    images: Images,
    excluded_ids: Mapping[Any, str],
    original_files: OriginalFiles,
) -> dict[str, Any]:
    """The JSON that catalog.js reads. Its `key` identifies the saved decisions."""
    rows, row_count = choose_rows(task.sections, task.ranking), len(task.ids)
    suggestions, groups = task.compute_suggestions(), task.groups
    quality = task.quality if isinstance(task, ClassTask) else None
    votes = quality.votes if quality else None
    vote_index = None if votes is None else VoteIndex(votes, row_count)

    def build_item(row: int) -> dict[str, Any]:
        item = {"row": row, "id": str(task.ids[row]), "original": original_files.get_url(row)}
        item |= task.build_item(row, suggestions)
        return item | {"votes": vote_index.get_votes(row)} if vote_index else item

    training_copies = np.array([row for _, row in held_out.leaks], int)
    thumbnail_rows = np.arange(row_count) if row_count <= MAX_SUSPECTS else rows
    thumbnails = make_thumbnails(images, np.union1d(thumbnail_rows, training_copies))
    data = {
        "classNames": [str(name) for name in task.class_names],
        "trainingItems": [build_item(row) for row in rows.tolist()],
        "heldOutItems": held_out.items,
        "leaks": [(key, build_item(row)) for key, row in held_out.leaks],
        "sectionRows": _list_section_rows(task, rows, held_out),
        "copyGroups": get_rows_by_group(np.where(np.isin(groups, groups[rows]), groups, -1)),
        "clusters": get_rows_by_group(task.clusters) if isinstance(task, ClassTask) else {},
        "annotatorNames": [] if votes is None else list(map(str, votes.annotator_names)),
        "annotators": list_annotators(quality) if quality else [],
        "thumbnails": {str(row): url for row, url in thumbnails.items()} | held_out.thumbnails,
        "packedTable": _pack_table(task, vote_index, excluded_ids, original_files),
    }
    return data | {"key": hashlib.sha256(json.dumps(data).encode()).hexdigest()}


def _list_section_rows(task: Task, rows: np.ndarray, held_out: HeldOutCards) -> dict[str, list]:
    """The `row` of each card by section. The section "" is "All suspects"."""
    listed, is_suspect = {}, np.zeros(len(task.ids), bool)
    for name, section in task.sections.items():
        listed[name] = section.rows[np.isin(section.rows, rows)].tolist()
        is_suspect[section.rows] |= section.is_suspect
    held_out_rows = [row for each in held_out.sections.values() for row in each]
    return {
        "": rows[is_suspect[rows]].tolist() + held_out_rows,
        **listed,
        **held_out.sections,
        "leak": [f"leak/{key}" for key, _ in held_out.leaks],
    }


def _pack_table(
    task: Task,
    vote_index: VoteIndex | None,
    excluded_ids: Mapping[Any, str],
    original_files: OriginalFiles,
) -> str:
    """Every row, as gzipped JSON in base64, for the search and the download.

    The download lists every row, because a row left out would fall back to the source's
    label and lose what an earlier `--labels` file said. "Cells" are escaped for CSV.
    """
    numbered = np.array_equal(task.ids, np.arange(len(task.ids)))
    ids = [] if numbered else [str(id_) for id_ in task.ids.tolist()]
    has_likely = task.flagged | (task.likely != task.given)
    table = {
        "ids": None if numbered else ids,
        "idCells": {row: cell for row, id_ in enumerate(ids) if (cell := as_text(id_)) != id_},
        "classCells": [as_text(name) for name in task.class_names],
        "excludedCells": [[as_text(id_), as_text(name)] for id_, name in excluded_ids.items()],
        "labels": task.given.tolist(),
        # Null for a label that is not flagged, which compresses better.
        "likely": np.where(has_likely, task.likely, np.array(None)).tolist(),
        "confirmed": [] if task.unconfirmed.all() else task.confirmed.tolist(),
        "qualityIssues": task.quality_issues.tolist() if (task.quality_issues != "").any() else [],
        "copyGroups": get_rows_by_group(task.groups),
        "originals": original_files.build_table(),
        "votes": vote_index and vote_index.build_table(),
    }
    text = json.dumps(table, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=3, mtime=0)).decode()

"""Formats an evaluation for a terminal, at a length that does not grow with the class count."""

from collections.abc import Iterable, Sequence

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from keras_lnl.runs.evaluate import Evaluation, TagEvaluation
from keras_lnl.utils.console import escape_control_characters

_MAX_ROWS = 20
_MAX_MATRIX_CLASSES = 12


def format_evaluation(evaluation: Evaluation | TagEvaluation) -> str:
    """The accuracy, the metrics of each class, and the confusion matrix or its largest errors."""
    if isinstance(evaluation, TagEvaluation):
        return (
            f"Mean average precision {evaluation.mean_average_precision:.2%} on "
            f"{len(evaluation.labels):,} images\n\n{_format_class_metrics(evaluation)}"
        )
    headline = f"Accuracy {evaluation.accuracy:.2%} on {len(evaluation.labels):,} images"
    if evaluation.top5_accuracy is not None:
        headline += f"\nTop-5 accuracy {evaluation.top5_accuracy:.2%}"
    if len(evaluation.class_names) <= _MAX_MATRIX_CLASSES:
        confusion = _format_confusion_matrix(evaluation)
    else:
        title = "Most frequent errors (--json gives the whole confusion matrix)"
        rows = evaluation.list_frequent_errors(_MAX_ROWS)
        confusion = _format_table(title, ["label", "prediction", "count"], rows, text_columns=2)
    return "\n\n".join([headline, _format_class_metrics(evaluation), confusion])


def _format_class_metrics(evaluation: Evaluation | TagEvaluation) -> str:
    metrics = evaluation.per_class()
    title, plural = ("Per tag", "tags") if "tag" in metrics else ("Per class", "classes")
    if len(metrics) > _MAX_ROWS:
        lowest = metrics[metrics["count"] > 0].nsmallest(_MAX_ROWS, "f1")
        title = f"The {len(lowest)} lowest in F1 of {len(metrics):,} {plural} (--json gives all)"
        metrics = lowest
    rows = (
        [name, *("-" if np.isnan(score) else f"{score:.3f}" for score in scores), count]
        for name, *scores, count in metrics.itertuples(index=False)
    )
    return _format_table(title, list(metrics), rows)


def _format_confusion_matrix(evaluation: Evaluation) -> str:
    names = evaluation.class_names
    # Long names would make the columns too wide, so those get a letter.
    is_short = max(map(len, names)) <= 4
    keys = names if is_short else [chr(ord("A") + index) for index in range(len(names))]
    rows = (
        [name if is_short else f"{key} {name}", *counts]
        for key, name, counts in zip(keys, names, evaluation.confusion_matrix(), strict=True)
    )
    return _format_table("Confusion matrix (rows: label, columns: prediction)", ["", *keys], rows)


def _format_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> str:
    """Aligns the first `text_columns` to the left and the numbers to the right."""
    columns = (Column(justify="left" if i < text_columns else "right") for i in range(len(header)))
    table = Table(*columns, box=None, pad_edge=False, show_header=False)
    for row in header, *rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    lines = Console(width=10_000).render_lines(table, pad=False)  # Wide, so that nothing is cut.
    return "\n".join([title, *("".join(segment.text for segment in line) for line in lines)])

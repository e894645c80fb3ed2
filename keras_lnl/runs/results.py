"""Writes the files of a finished run."""

import time
from pathlib import Path
from typing import Any

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.checks.image_issues import ImageIssues
from keras_lnl.config.run_config import RunConfig
from keras_lnl.data import Source, write_table
from keras_lnl.export.serving_model import build_serving_model
from keras_lnl.report import write_report
from keras_lnl.runs.data_loading import compute_true_noise_rate
from keras_lnl.runs.held_out import audit_held_out_sets, tabulate_held_out_labels
from keras_lnl.runs.pipeline import TrainingResult
from keras_lnl.runs.run_directory import RunDirectory
from keras_lnl.runs.summary import summarize_findings
from keras_lnl.utils.atomic_write import atomic_write


def write_results(
    directory: RunDirectory,
    config: RunConfig,
    source: Source,
    result: TrainingResult,
    issues: dict[str, ImageIssues],
    warnings: list[str],
    save_model: bool,
    started: float,
) -> None:
    """Writes the label tables, the model, the report and, last, the summary."""
    train = source.train
    label_quality, class_names = result.label_quality, train.class_names
    if issues:
        label_quality = issues["train"].annotate_labels(label_quality)
    height, width = train.images.shape[1:3]
    held_out, held_out_summary = audit_held_out_sets(source, result.predictions, issues)
    tables = _tabulate_labels(directory, label_quality)
    if held_out:
        tables[directory.held_out_labels] = tabulate_held_out_labels(held_out, train.ids)
    if train.excluded:
        tables[directory.excluded] = {"id": train.excluded.keys(), "label": train.excluded.values()}
    for path, table in tables.items():
        with atomic_write(path) as partial:
            write_table(partial, table)
    if save_model:
        model = build_serving_model(
            result.build_classifier(), image_size=(height, width), class_names=class_names
        )
        directory.write_model(model, class_names, multi_label=train.multi_label)
    summary = {
        **{key: getattr(config, key) for key in ("source", "method", "preset", "backbone")},
        "class_names": list(class_names),
        "num_train": len(train),
        "image_size": [height, width],
        "finished": result.finished,
        "epochs": len(result.history),
        # A resumed run's earlier epochs count too.
        "seconds": max(time.monotonic() - started, sum(row["seconds"] for row in result.history)),
        **summarize_findings(label_quality, issues),
        "warnings": list(dict.fromkeys([*label_quality.warnings, *warnings])),
        **held_out_summary,
    }
    if train.true_labels is not None:
        summary["true_noise_rate"] = compute_true_noise_rate(train)
    with atomic_write(directory.report) as partial:
        write_report(
            partial,
            label_quality=label_quality,
            images=train.images,
            history=result.history,
            summary=summary,
            held_out=held_out,
            excluded_ids=train.excluded,
            original_paths=train.get_path if train.root else None,
        )
    directory.write_summary(summary)


def _tabulate_labels(
    directory: RunDirectory, quality: LabelQuality | TagQuality
) -> dict[Path, Any]:
    """The tables about the training labels, by their paths."""
    tables: dict[Path, Any] = {directory.labels: quality.label_issues()}
    if isinstance(quality, TagQuality):
        return tables | {directory.tag_rates: quality.tag_rates()}
    columns = dict(zip(quality.class_names, quality.noise_matrix.T.round(6), strict=True))
    tables[directory.noise_matrix] = {"true class \\ given label": quality.class_names} | columns
    if quality.annotator_quality is not None:
        tables[directory.annotators] = quality.annotator_quality.to_table()
    return tables

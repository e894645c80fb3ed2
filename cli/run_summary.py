"""Formats the findings of a finished run for a terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_lnl.runs.run_directory import RunDirectory

# The first line of the findings covers these.
_LABEL_ISSUES = ("wrong_label", "missing_tag", "spurious_tag")


def format_run_summary(summary: dict[str, Any], directory: "RunDirectory") -> Iterator[str]:
    yield from _format_scores(summary)
    yield from _format_noise(summary)
    if annotators := summary.get("least_reliable_annotators"):
        listed = ", ".join(
            f"{each['annotator']} ({each['estimated_accuracy']:.0%} of {each['label_count']:,})"
            for each in annotators
        )
        yield f"Least reliable of {summary['num_annotators']:,} annotators, by accuracy: {listed}"
    counts = {name: n for name, n in summary["issue_counts"].items() if name not in _LABEL_ISSUES}
    counts |= {f"flagged {s} label": summary.get(f"{s}_num_flagged") for s in ("val", "test")}
    if others := [f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items() if count]:
        yield f"Other issues: {', '.join(others)}"
    yield f"Run directory: {directory.path} (open {directory.report.name} to review the labels)"
    if not summary["finished"]:
        yield "The time limit came first. The model is usable, and --resume trains it further."


def _format_scores(summary: dict[str, Any]) -> Iterator[str]:
    metric = "mean_average_precision" if summary.get("multi_label") else "accuracy"
    name = metric.replace("_", " ")
    if (score := summary.get(f"test_{metric}")) is not None:
        yield f"Test {name}: {score:.2%}"
        if (distinct := summary.get(f"test_{metric}_without_duplicates")) not in (None, score):
            yield f"Test {name} without duplicates of training images: {distinct:.2%}"
    if (score := summary.get(f"val_{metric}")) is not None:
        yield f"Validation {name}, against its labels as given: {score:.2%}"


def _format_noise(summary: dict[str, Any]) -> Iterator[str]:
    low, high = summary["noise_rate_interval"]
    counts = summary["issue_counts"]
    if summary.get("multi_label"):
        flags = f"{counts['missing_tag']:,} missing and {counts['spurious_tag']:,} spurious tags"
    else:
        flags = (
            f"{summary['num_flagged']:,} of {summary['num_train'] - counts['unlabelled']:,} labels"
        )
    if summary["audit_conclusive"]:
        rate = summary["estimated_noise_rate"]
        interval = f"90% interval {low:.1%} to {high:.1%}"
        yield f"Estimated noise rate: {rate:.1%} ({interval}; {flags} flagged)"
        if summary.get("multi_label"):
            yield (
                f"An estimated {summary['estimated_missing_rate']:.1%} of the tags that apply are "
                f"missing, and {summary['estimated_spurious_rate']:.1%} of the others are given."
            )
    else:
        yield f"Estimated noise rate: inconclusive, {low:.0%} to {high:.0%} ({flags} flagged)"

"""Exports the model of a run directory."""

from pathlib import Path

from keras_lnl.export.model_export import check_export_request, export_model
from keras_lnl.runs.run_directory import RunDirectory


def export(run: str | Path, format: str, out: str | Path, *, overwrite: bool = False) -> None:
    """Exports a run's model, with its preprocessing and class names. See `export_model`."""
    run_directory = RunDirectory.open(run)
    check_export_request(format, Path(out), overwrite)  # Before the seconds that loading takes.
    summary = run_directory.read_summary()
    export_model(
        run_directory.load_model(),
        format,
        out,
        summary["class_names"],
        multi_label=summary.get("multi_label", False),
        overwrite=overwrite,
    )

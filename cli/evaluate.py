"""keras-lnl evaluate"""

import json
from pathlib import Path
from typing import Any

import click

from . import options


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("source")
@click.option(
    "--data-dir",
    type=click.Path(path_type=Path),
    help="A local copy of a named set, or the directory that a table's paths start from.",
)
@click.option(
    "--layout", type=click.Choice(["directories", "table"]), help="Where the labels of SOURCE are."
)
@options.column_options
@click.option("--skip-unreadable", is_flag=True, help="Leave out files that do not decode.")
@click.option("--json", "as_json", is_flag=True, help="Print every metric as JSON.")
def evaluate(run: Path, source: str, as_json: bool, **data_options: Any) -> None:
    """Score RUN's model against the labels of SOURCE.

    Uses SOURCE's test set, else its validation set, else all of it. Prints accuracy, metrics for
    each class and the confusion matrix; for a multi-label run, the mean average precision and
    metrics for each tag.
    """
    from keras_lnl.runs.evaluate import evaluate
    from keras_lnl.runs.run_directory import RunDirectory
    from keras_lnl.utils.output_redirection import load_keras

    from .evaluation_text import format_evaluation

    RunDirectory.open(run)  # Reports an invalid RUN before the slow Keras import.
    load_keras()

    evaluation = evaluate(run, source, **data_options)
    click.echo(json.dumps(evaluation.to_dict()) if as_json else format_evaluation(evaluation))

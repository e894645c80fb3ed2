"""keras-lnl fit and keras-lnl audit"""

import time
from typing import Any

import click

from . import options
from .run_summary import format_run_summary


@click.command()
@click.argument("source", required=False)
@click.option(
    "--method",
    help="confidentmix, dividemix, ce, ... (see docs/methods.md), or package.module:Class.",
)
@options.schedule_options
@options.config_options
@options.data_options
@options.run_options
def fit(**arguments: Any) -> None:
    """Train on SOURCE, and write a model, a list of suspect labels and a report.

    SOURCE is a directory (class directories, or an export with tables), a table (.csv, .xlsx,
    .json, .jsonl, .parquet, .xml), an .npz file, tfds:NAME, or one of digits, cifar10, cifar100,
    fashion_mnist, clothing1m and webvision.
    """
    _run_fit(options.collect_settings(arguments))


@click.command()
@click.argument("source", required=False)
@options.config_options
@options.data_options
@options.run_options
def audit(**arguments: Any) -> None:
    """Find the labels of SOURCE that look wrong, without writing a model.

    SOURCE is as for fit.
    """
    _run_fit(options.collect_settings(arguments) | {"ship": False})


def _run_fit(settings: dict[str, Any]) -> None:
    started = time.monotonic()
    from keras_lnl.utils.output_redirection import load_keras

    load_keras()
    from keras_lnl.distribution import cluster, collectives
    from keras_lnl.runs.fit_pipeline import fit
    from keras_lnl.utils.console import escape_control_characters

    with cluster.initialize_cluster():
        directory = fit(**settings, started=started)
    if not collectives.is_chief():
        return
    for line in format_run_summary(directory.read_summary(), directory):
        click.echo(escape_control_characters(line))

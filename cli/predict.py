"""keras-lnl predict"""

from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("images", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--top-k",
    type=click.IntRange(min=1),
    metavar="K",
    help="Rows per image, most probable first. By default 1, or one for each predicted tag.",
)
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="Leave the label empty where its confidence is below P. The threshold for tags is 0.5.",
)
@click.option("--skip-unreadable", is_flag=True, help="Leave out files that do not decode.")
def predict(run: Path, images: tuple[Path, ...], **options: Any) -> None:
    """Label IMAGES, which are files or directories, with RUN's model.

    Writes CSV to standard output: id,label,confidence.
    """
    from keras_lnl.runs.predict import write_predictions
    from keras_lnl.runs.run_directory import RunDirectory
    from keras_lnl.utils.output_redirection import load_keras

    RunDirectory.open(run)  # Reports an invalid RUN before the slow Keras import.
    load_keras()

    with click.open_file("-", "w", encoding="utf-8", errors="backslashreplace") as out:
        write_predictions(out, run, images, **options)

"""keras-lnl clean"""

from collections import Counter
from pathlib import Path

import click


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    help="A new directory, or a new table file if the source is one table.",
)
@click.option(
    "--labels",
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="A review, such as the report's reviewed-labels.csv.",
)
@click.option(
    "--suggestions/--no-suggestions",
    default=True,
    help="Whether to relabel and exclude the images that were not reviewed. By default, yes.",
)
def clean(run: Path, out: Path, labels: Path | None, suggestions: bool) -> None:
    """Write a corrected copy of RUN's data set.

    Applies the review, then the run's suggestions. Leaves out excluded images, extra exact copies,
    and training images that have a copy in the validation or test set. The source is not changed.
    """
    from keras_lnl.runs.clean import clean
    from keras_lnl.utils.console import escape_control_characters

    result = clean(run, out, labels=labels, suggestions=suggestions)
    click.echo(escape_control_characters(f"Wrote {out}: {result.kept_count:,} training images"))
    for action in "labelled", "relabelled", "removed":
        counts = Counter(result.changes["reason"][result.changes["action"] == action])
        if action == "labelled" and not counts:
            continue
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in counts.most_common())
        click.echo(f"{action.capitalize()}: {counts.total():,}" + f" ({reasons})" * bool(counts))
    click.echo(escape_control_characters(f"Changes: {result.changes_path}"))

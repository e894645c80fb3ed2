"""Options that several commands share. Each is a setting of `config.toml` by the same name."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]


def _combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _collapse_values(_context: object, _option: object, values: tuple[str, ...]) -> Any:
    """A setting holds a list only if the option is repeated."""
    return list(values) if len(values) > 1 else next(iter(values), None)


column_options = _combine_options(
    click.option("--path-column", metavar="NAME", help="The table's column of image paths."),
    click.option(
        "--label-column",
        metavar="NAME",
        multiple=True,
        callback=_collapse_values,
        help="The table's column of labels. Repeat it for a column per annotator or tag.",
    ),
    click.option("--annotator-column", metavar="NAME", help="The table's column of annotators."),
)
data_options = _combine_options(
    click.option("--labels", metavar="FILE", help="A table of labels that override SOURCE's."),
    click.option("--val", metavar="SOURCE", help="A validation set."),
    click.option("--test", metavar="SOURCE", help="A test set. It is only ever reported on."),
    click.option(
        "--data-dir",
        metavar="DIR",
        help="A local copy of a named data set, or the directory with a table's images.",
    ),
    click.option(
        "--layout",
        type=click.Choice(["directories", "table"]),
        help="Which gives the labels, if SOURCE has class directories and a table that disagree.",
    ),
    column_options,
    click.option(
        "--multi-label/--no-multi-label",
        default=None,
        help="Whether several labels on an image are tags or votes. By default it is detected.",
    ),
    click.option(
        "--skip-unreadable", is_flag=True, default=None, help="Skip files that do not decode."
    ),
)
config_options = _combine_options(
    click.option("--backbone", help="small, medium, preact-resnet18, hf://... or a .keras file."),
    click.option("--config", metavar="FILE", help="Settings in TOML, such as a run's config.toml."),
    click.option(
        "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any key of config.toml."
    ),
)
schedule_options = _combine_options(
    click.option("--preset", help="default, fast, or paper for the published settings."),
    click.option(
        "--epochs", type=click.IntRange(1), help="The number of epochs, warm-up included."
    ),
    click.option(
        "--devices", type=click.IntRange(1), help="The number of devices, over all hosts."
    ),
    click.option("--time-limit", metavar="TIME", help="Such as 90s, 10m or 1h30m."),
)
run_options = _combine_options(
    click.option("--noise", metavar="SPEC", help="Corrupt the labels: sym:0.9, open:0.2, ..."),
    click.option("--seed", type=click.IntRange(0, 2**31 - 1), help="For noise and training."),
    click.option("--out", metavar="RUN", help="The run directory. By default a new one in runs/."),
    click.option("--resume", is_flag=True, help="Continue the run in --out."),
)


def collect_settings(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, with each --set among them."""
    settings = {key: value for key, value in options.items() if value is not None}
    for assignment in settings.pop("assignments"):
        key, equals, value = (part.strip() for part in assignment.partition("="))
        key = key.replace("-", "_")
        if not equals or key in ("ship", "started", "resume"):
            raise click.BadParameter(f"{assignment!r} is not SETTING=VALUE.", param_hint="--set")
        settings[key] = value
    return settings

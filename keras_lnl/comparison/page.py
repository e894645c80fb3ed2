"""The comparison as one self-contained page: the tables, and curves by epoch."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import cycle
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_lnl.comparison.grid import Grid
from keras_lnl.comparison.results import Result
from keras_lnl.comparison.tables import ComparisonDocument
from keras_lnl.report.charts import PALETTE, Chart, draw_chart
from keras_lnl.report.rendering import write_page
from keras_lnl.utils.formatting import format_short_name

CURVES = {
    "test_accuracy": "Test accuracy",
    "test_mean_average_precision": "Test mean average precision",
    "split_precision": "Precision of the trusted labels",
    "split_auc": "AUC of the split",
}
# Past this many rows, colours repeat.
COLOURS = (
    *PALETTE,
    *("#7b3fb5", "#8c5a2b", "#8fb339", "#a50f2d", "#9aa0a6", "#00565e", "#f4a6a0", "#b9a7f0"),
    *("#e0218a", "#5fd3b0", "#b8a77a"),
)


def write_comparison_page(
    path: Path, grid: Grid, document: ComparisonDocument, results: Mapping[str, Result]
) -> None:
    colours = dict(zip(dict.fromkeys(trial.row for trial in grid.trials), cycle(COLOURS)))
    sections = {
        f"{format_short_name(source)}, noise {noise}": _draw_charts(histories, colours)
        for (source, noise), histories in compute_mean_histories(grid, results).items()
    }
    write_page(path, "comparison.html", document=document, sections=sections, colours=colours)


def compute_mean_histories(
    grid: Grid, results: Mapping[str, Result]
) -> dict[tuple[str, str], pd.DataFrame]:
    """For each source and noise, the curves' means over the seeds, by row and epoch."""
    histories = defaultdict(list)
    for trial in grid.trials:
        history = results[trial.name].history.filter(["epoch", *CURVES])
        if len(history):
            histories[trial.config.source, trial.noise].append(history.assign(row=trial.row))
    return {
        column: pd.concat(each).groupby(["row", "epoch"], sort=False).mean()
        for column, each in histories.items()
    }


def _draw_charts(histories: pd.DataFrame, colours: dict[str, str]) -> list[Chart]:
    return [
        draw_chart(title, partial(_draw_curves, histories[name].dropna(), colours))
        for name, title in CURVES.items()
        if name in histories
    ]


def _draw_curves(values: pd.Series, colours: dict[str, str], axes: Axes) -> None:
    for row, curve in values.groupby("row", sort=False):
        curve = curve.droplevel("row").sort_index()
        # Matplotlib leaves out of the legend a label that starts with an underscore.
        label, marker = f" {row}", "o" if len(curve) < 16 else ""
        axes.plot(curve, label=label, color=colours[row], marker=marker)
    low, high = axes.get_ylim()
    axes.set(xlabel="epoch", ylim=(max(low - 0.02, -0.01), min(high + 0.02, 1.01)))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))

"""The charts of a run: its losses, and its curves by epoch."""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.estimators.mixture import fit_mixture
from keras_lnl.report.charts import BLUE, GREY, INK, ORANGE, Chart, draw_chart

BINS = 40
MIXTURE_SAMPLE = 20_000
ACCURACIES = {"accuracy": "given labels", "val_accuracy": "validation", "test_accuracy": "test"}
MEAN_AVERAGE_PRECISIONS = {
    "mean_average_precision": "given tags",
    "val_mean_average_precision": "validation",
    "test_mean_average_precision": "test",
}
SPLIT = {"trusted_share": "fraction trusted", "split_precision": "precision", "split_auc": "AUC"}


def draw_loss_histogram(label_quality: LabelQuality) -> Chart:
    """The losses of kept and of flagged labels, under two fitted Gaussians."""
    losses = label_quality.losses[label_quality.labelled]
    flagged = label_quality.flagged[label_quality.labelled]
    # A few extreme losses would squeeze the rest into one bin, so the last bin takes them.
    top = max(float(np.quantile(losses, 0.999)), 1.0)
    losses = np.clip(losses, 0, top)
    edges = np.linspace(0, top, BINS + 1)
    sample = np.random.default_rng(0).permutation(losses)[:MIXTURE_SAMPLE]
    mixture = fit_mixture(sample / top, iterations=100, tolerance=1e-3)
    grid = np.linspace(0, 1, 200)[:, None]
    bells = np.exp(-0.5 * (grid - mixture.means) ** 2 / mixture.variances)
    per_bin = len(losses) / BINS * mixture.weights * bells / np.sqrt(2 * np.pi * mixture.variances)

    def draw(axes: Axes) -> None:
        for label, rows, colour in ("kept", ~flagged, BLUE), ("flagged", flagged, ORANGE):
            counts, _ = np.histogram(losses[rows], edges)
            axes.stairs(counts, edges, fill=True, color=colour, alpha=0.65, label=label)
        low, _ = axes.plot(grid * top, per_bin, color=INK, linewidth=1.1)
        low.set_label("fitted mixture")
        # Right labels pile up at zero; on a linear scale they would flatten everything else.
        axes.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
        axes.set(xlim=(0, top), ylim=(0, None), xlabel="loss against the given label")
        axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
        highest = axes.get_ylim()[1]
        ticks = {int(float(f"{highest * step**2:.1g}")) for step in (0, 0.25, 0.5, 0.85)}
        axes.set_yticks([tick for tick in sorted(ticks) if tick <= highest])
        axes.yaxis.set_major_formatter("{x:,.0f}")

    return draw_chart("Images by loss (square-root scale)", draw)


def draw_curves(history: list[dict]) -> list[Chart]:
    """A chart for each group of columns that holds any number."""
    table = pd.DataFrame(history).replace([np.inf, -np.inf], np.nan).dropna(axis=1, how="all")
    losses = {name: name.replace("_", " ") for name in table if name.endswith("loss")}
    charts = []
    for title, labels, is_fraction in (
        ("Accuracy", ACCURACIES, True),
        ("Mean average precision", MEAN_AVERAGE_PRECISIONS, True),
        ("Trusted labels", SPLIT, True),
        ("Loss", losses, False),
        ("Learning rate", {"learning_rate": "learning rate"}, False),
    ):
        if present := {name: label for name, label in labels.items() if name in table}:
            charts.append(draw_chart(title, partial(_plot_columns, table, present, is_fraction)))
    return charts


def _plot_columns(
    table: pd.DataFrame, labels: dict[str, str], is_fraction: bool, axes: Axes
) -> None:
    for name, label in labels.items():
        known = table.dropna(subset=name)
        axes.plot(known["epoch"], known[name], label=label, marker="o" if len(known) < 16 else "")
    if "phase" in table:
        phases = pairwise(table[["epoch", "phase"]].dropna().to_numpy())
        changes = [epoch - 0.5 for (_, before), (epoch, after) in phases if before != after]
        lines = [axes.axvline(x, color=GREY, linewidth=0.8, linestyle=":") for x in changes]
        if lines:
            lines[0].set_label("change of phase")
    axes.set(xlabel="epoch", xlim=(table["epoch"].min() - 0.5, table["epoch"].max() + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    if is_fraction:
        low, high = axes.get_ylim()
        axes.set_ylim(max(low - 0.02, -0.01), min(high + 0.02, 1.01))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        axes.yaxis.set_major_formatter("{x:g}")

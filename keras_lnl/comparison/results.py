"""The metrics of each run, and their mean and standard deviation over the seeds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_lnl.comparison.grid import Grid, Trial
from keras_lnl.runs.run_directory import RunDirectory

STATISTICS = ("best", "last", "shipped")
LAST_EPOCHS = 10


@dataclass(frozen=True, eq=False)
class Result:
    """A finished run's summary and history, or the reason why there are none."""

    summary: dict[str, Any] = field(default_factory=dict)
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    failure: str = ""

    @classmethod
    def read(cls, run_directory: RunDirectory) -> Self:
        try:
            return cls(run_directory.read_summary(), pd.read_csv(run_directory.history))
        except (OSError, ValueError) as error:
            return cls(
                failure=f"Delete {run_directory.path} to run it again. It is corrupt: {error}"
            )

    @property
    def status(self) -> str:
        if not self.summary:
            return "failed" if self.failure else "waiting"
        return "finished" if self.summary["finished"] else "out of time"

    def compute_scores(self, metric: str) -> dict[str, float]:
        """The best epoch; the mean of the last tenth of them, at most 10; and the saved model."""
        saved = self.summary.get(metric, math.nan)
        # A method that is not scored per epoch has only its final score.
        curve = self.history[metric].dropna().to_numpy() if metric in self.history else [saved]
        last = curve[-min(max(len(curve) // 10, 1), LAST_EPOCHS) :]
        return {"best": float(np.max(curve)), "last": float(np.mean(last)), "shipped": saved}


def tabulate_runs(grid: Grid, results: Mapping[str, Result]) -> pd.DataFrame:
    """A row for each trial and metric."""
    return pd.DataFrame(
        _build_run_row(trial, trial.resolve_metric(metric), results.get(trial.name, Result()))
        for metric in grid.metrics
        for trial in grid.trials
    )


def aggregate_cells(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of a table. `sd` is the sample standard deviation."""
    aggregations = {
        f"{name}_{suffix}": (name, function)
        for name in (*STATISTICS, "seconds")
        for suffix, function in (("mean", "mean"), ("sd", "std"))
    }
    cells = runs.groupby(["source", "metric", "noise", "row", "method"], sort=False).agg(
        seeds=("seed", "size"),
        finished=("seconds", "count"),
        failed=("status", lambda status: (status == "failed").sum()),
        **aggregations,
        published=("published", "first"),
    )
    return cells.reset_index()


def _build_run_row(trial: Trial, metric: str, result: Result) -> dict[str, Any]:
    # A run that ran out of time has not followed the published config.
    published = {} if result.status == "out of time" else trial.published
    return {
        "source": trial.config.source,
        "metric": metric,
        "noise": trial.noise,
        "row": trial.row,
        "method": trial.config.method,
        "seed": trial.config.seed,
        "status": result.status,
        **result.compute_scores(metric),
        "seconds": result.summary.get("seconds", math.nan),
        "published": published.get(metric, math.nan),
        "folder": f"runs/{trial.name}",
        "reason": result.failure,
    }

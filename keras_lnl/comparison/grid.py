"""The request for a comparison, and the grid of runs that it resolves to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keras_lnl.config.run_config import RunConfig, Settings
from keras_lnl.runs.run_directory import RunDirectory

NO_NOISE = "none"
METRICS = {
    "test_accuracy": "test accuracy",
    "test_top5_accuracy": "top-5 test accuracy",
    "test_mean_average_precision": "test mean average precision",
    "imagenet_accuracy": "ImageNet accuracy",
    "imagenet_top5_accuracy": "top-5 ImageNet accuracy",
}


@dataclass(frozen=True)
class Request:
    """The arguments of `compare` that determine the grid."""

    source: str = ""
    methods: Sequence[str] = ()
    noises: Sequence[str] = ()
    seeds: Sequence[int] = ()
    experiment: str = ""
    config: str = ""
    settings: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One run of the grid.

    Attributes:
        name: Of its directory. It ends in a digest of the resolved settings and the data, so two
            trials share a directory only if they would be the same run.
        row: The name of its row in the table.
        overrides: The arguments of `fit`, which resolve to `config`.
        published: Accuracies by metric, from 0 to 1, if the config is a published one.
    """

    name: str
    row: str
    overrides: Settings
    config: RunConfig
    published: dict[str, float]
    multi_label: bool = False

    @property
    def noise(self) -> str:
        return self.config.noise or NO_NOISE

    def resolve_metric(self, metric: str) -> str:
        """For tags, mean average precision takes the place of the default metric."""
        is_replaced = self.multi_label and metric == "test_accuracy"
        return "test_mean_average_precision" if is_replaced else metric

    def get_directory(self, output_directory: Path) -> RunDirectory:
        return RunDirectory(output_directory / "runs" / self.name)

    def get_log_path(self, output_directory: Path) -> Path:
        return output_directory / "logs" / f"{self.name}.log"

    def __str__(self) -> str:
        source = Path(self.config.source).name
        return f"{self.row}, {source}, noise {self.noise}, seed {self.config.seed}"


@dataclass(frozen=True)
class Grid:
    """The trials in the table's order. `settings` are those that were given for all of them."""

    title: str
    metrics: list[str]
    settings: Settings
    trials: list[Trial]

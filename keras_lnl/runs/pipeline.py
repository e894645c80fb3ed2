"""What every way of training has in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import keras
import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.runs.history import Row
from keras_lnl.runs.run_directory import RunDirectory


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """The outcome of a pipeline.

    Attributes:
        build_classifier: Builds the plain model, from the stored images to probabilities.
        predictions: Its probabilities for each held-out set, by the set's name.
        finished: False if the time limit came before the end of the schedule.
    """

    build_classifier: Callable[[], keras.Model]
    label_quality: LabelQuality | TagQuality
    history: list[Row]
    predictions: dict[str, np.ndarray]
    finished: bool = True


class Pipeline(Protocol):
    """Constructing a pipeline validates its settings and writes nothing to the run directory."""

    def run(self, directory: RunDirectory, deadline: float) -> TrainingResult:
        """Trains, or resumes from the checkpoint. `deadline` is a value of `time.monotonic`."""
        ...

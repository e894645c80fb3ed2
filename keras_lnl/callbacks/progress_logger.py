"""A progress bar with the time left, and a line for each epoch."""

from contextlib import ExitStack
from typing import Any

import keras

from keras_lnl.utils.console import log_message, progress_bar

_LOGGED_NAMES = "loss", "trusted_share", "split_precision"


class ProgressLogger(keras.callbacks.Callback):
    """Writes to standard error. `fit` adds it last, so that it sees what others have logged."""

    def __init__(self) -> None:
        super().__init__()
        self._open_bar = ExitStack()

    def on_train_begin(self, logs: Any = None) -> None:
        self._shown_progress = self.model.run.progress
        self._advance = self._open_bar.enter_context(
            progress_bar("Training", 1 - self._shown_progress)
        )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._advance(self.model.run.progress - self._shown_progress)
        self._shown_progress = self.model.run.progress

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        run = self.model.run
        position = (
            f" ({run.progress:.0%})" if run.schedule.fit_to_time else f"/{run.schedule.epochs}"
        )
        metrics = (prefix + self.model.task.main_metric for prefix in ("", "val_", "test_"))
        names = *_LOGGED_NAMES, *metrics
        values = "  ".join(f"{name} {logs[name]:.3f}" for name in names if name in logs)
        log_message(
            f"Epoch {epoch + 1}{position}  {run.plan.phase}  {run.epoch_seconds:.1f}s  {values}"
        )

    def close(self) -> None:
        """Removes the bar, however training ended."""
        self._open_bar.close()

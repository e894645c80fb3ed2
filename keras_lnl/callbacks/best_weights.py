"""Ends a run with the weights of its best epoch."""

from typing import Any

import keras
import numpy as np


class BestWeights(keras.callbacks.Callback):
    """Chooses by `val_accuracy`, or for tags by `val_mean_average_precision`.

    Unlike `EarlyStopping`, its state is saved in checkpoints.
    """

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        memory, score = self.model.run.memory, logs[f"val_{self.model.task.main_metric}"]
        if score > memory.get("best_accuracy", -1):
            memory["best_accuracy"] = np.array(score)
            memory.update({f"best/{i}": each for i, each in enumerate(self.model.get_weights())})

    def on_train_end(self, logs: Any = None) -> None:
        memory = self.model.run.memory
        if "best_accuracy" in memory:
            self.model.set_weights([memory[f"best/{i}"] for i in range(len(self.model.weights))])

"""What a network's outputs mean: one class for each image, or any number of tags.

Losses, targets and sharpening all act on a last axis of states. For one class per image that is
the shape `(batch, classes)`. Each tag has its own two states, absent and present, so the same
code serves tags with the shape `(batch, tags, 2)`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import keras
import numpy as np
from keras import ops

from keras_lnl.backbones import model_utils
from keras_lnl.errors import InputError
from keras_lnl.trainers.network_adapter import convert_sigmoid_to_logits, convert_to_logits
from keras_lnl.utils.accuracy import compute_mean_average_precision
from keras_lnl.utils.types import Tensor


@dataclass(frozen=True)
class Task:
    """One class for each image. A network with a single output scores the second of two."""

    output_count: int
    multi_label: ClassVar[bool] = False
    #: The logged metric by which an epoch is judged.
    main_metric: ClassVar[str] = "accuracy"

    @property
    def class_count(self) -> int:
        return max(self.output_count, 2)

    @property
    def gradient_scale(self) -> float:
        return 1.0

    def convert_to_logits(self, network: keras.Model, outputs: Tensor) -> Tensor:
        """Float32 logits, shape `(batch, classes)`, whichever activation the network ends in."""
        return convert_to_logits(network, outputs)

    def expand_states(self, logits: Tensor) -> Tensor:
        """The logits with a last axis of states."""
        return logits

    def activate(self, logits: Tensor) -> Tensor:
        """The model's prediction: a probability for each of the network's outputs."""
        return self.select_outputs(keras.layers.Softmax(dtype="float32")(logits))

    def select_outputs(self, probabilities: Tensor) -> Tensor:
        """The probabilities of the states that the network's outputs stand for."""
        return probabilities[:, 1:] if self.output_count == 1 else probabilities

    def expand_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """The inverse of `select_outputs`."""
        return np.hstack([1 - outputs, outputs]) if self.output_count == 1 else outputs

    def get_output_names(self, class_names: Sequence[str]) -> Sequence[str]:
        return class_names[self.class_count - self.output_count :]

    def encode_labels(self, labels: Tensor, class_count: int) -> Tensor:
        """Targets over the states. Soft labels are that already, and a label of -1 gives zeros."""
        if len(labels.shape) == 2:
            return labels
        return ops.one_hot(labels, class_count, dtype="float32")

    def compute_scores(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        """The metrics that are logged in addition to the compiled ones."""
        return {}


class MultiLabelTask(Task):
    """A sigmoid output for each tag."""

    multi_label = True
    main_metric = "mean_average_precision"

    @property
    def class_count(self) -> int:
        return self.output_count

    @property
    def gradient_scale(self) -> float:
        # The loss is a mean over C tags, whose gradients are nearly orthogonal. Its gradient would
        # shrink as 1 / sqrt(C), and SGD's learning rate would suit only one number of tags.
        return math.sqrt(self.output_count)

    def convert_to_logits(self, network: keras.Model, outputs: Tensor) -> Tensor:
        if model_utils.ends_in_softmax(network):
            raise InputError(
                f"The network {network.name!r} ends in a softmax, which allows one class per "
                "image. For tags, end it in logits or a sigmoid."
            )
        return convert_sigmoid_to_logits(network, outputs)

    def expand_states(self, logits: Tensor) -> Tensor:
        return ops.stack([ops.zeros_like(logits), logits], axis=-1)

    def activate(self, logits: Tensor) -> Tensor:
        return keras.layers.Activation("sigmoid", dtype="float32")(logits)

    def select_outputs(self, probabilities: Tensor) -> Tensor:
        return probabilities[..., 1]

    def expand_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return np.stack([1 - outputs, outputs], axis=-1)

    def encode_labels(self, labels: Tensor, class_count: int) -> Tensor:
        return ops.one_hot(ops.cast(labels, "int32"), 2, dtype="float32")

    def compute_scores(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        return {self.main_metric: compute_mean_average_precision(outputs, labels)}

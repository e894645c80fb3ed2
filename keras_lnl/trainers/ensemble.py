"""The inference side of every method: one or more networks that predict together."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from keras_lnl import backend
from keras_lnl.backbones import model_utils
from keras_lnl.data import Dataset
from keras_lnl.data.dataset import with_classes
from keras_lnl.distribution import data_parallel
from keras_lnl.errors import DivergedError, InputError
from keras_lnl.export.model_export import export_model
from keras_lnl.trainers.image_loader import ImageLoader, gather_images
from keras_lnl.trainers.network_adapter import apply_preprocessor
from keras_lnl.trainers.plan import Batch
from keras_lnl.trainers.tasks import MultiLabelTask, Task
from keras_lnl.trainers.train_step import TrainStepModel
from keras_lnl.utils.types import Tensor

# Values in a scoring batch: few enough for a CPU's cache, or enough to fill a GPU.
CPU_BATCH_VALUES = 2**18
GPU_BATCH_VALUES = 2**23
# Results leave the device after this many batches, so that it never holds them all.
BATCHES_PER_READ = 64


class Ensemble(TrainStepModel):
    """Holds `num_networks` networks, and predicts the activation of their mean logits."""

    num_networks = 1
    class_names: Sequence[str] = ()
    #: False for a saved model that was trained without its keras-hub preprocessor.
    applies_preprocessor = True
    #: Whether the model predicts tags. The data that it is first trained on decides.
    multi_label = False
    #: The network's outputs, once the model is built.
    output_count = 0

    def __init__(self, network: keras.Model | Sequence[keras.Model], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.networks = list(network) if isinstance(network, Sequence) else [network]
        if len(self.networks) not in (1, self.num_networks):
            raise InputError(
                f"{type(self).__name__} trains {self.num_networks} network(s), but was given "
                f"{len(self.networks)}."
            )

    def build(self, input_shape: Sequence[int]) -> None:
        self.image_shape = tuple(input_shape[1:])
        first = self.networks[0]
        try:
            for network in self.networks:
                model_utils.ensure_built(network, self.image_shape)
            output_shape = first(self.preprocess(first, keras.Input(self.image_shape))).shape
        except ValueError as error:
            raise InputError(
                f"The network {first.name!r} does not take inputs of shape {self.image_shape}: "
                f"{error}"
            ) from error
        if len(output_shape) != 2:
            raise InputError(
                f"The network must return one logit for each class, but returns {output_shape}."
            )
        self.output_count = output_shape[1]
        self.num_classes = self.task.class_count
        while len(self.networks) < self.num_networks:
            self.networks.append(model_utils.clone_with_new_head(first, self.image_shape))
        for network in self.networks:
            for layer in model_utils.get_all_layers(network):
                if isinstance(layer, keras.layers.BatchNormalization):
                    # Rows are scored in inference mode after a short warm-up, when averages
                    # with Keras's momentum of 0.99 would not have converged.
                    layer.momentum = min(layer.momentum, 0.9)

    @property
    def task(self) -> Task:
        return (MultiLabelTask if self.multi_label else Task)(self.output_count)

    def select_task(self, data: Dataset) -> None:
        """Adopts the task of `data`, unless the model has been trained for the other one."""
        if data.multi_label == self.multi_label:
            return
        if self.class_names:
            tasks = "one class per image", "a 0/1 matrix of tags"
            raise InputError(
                f"The model was trained on {tasks[self.multi_label]}, but the data has "
                f"{tasks[data.multi_label]}. Create a new model for it."
            )
        self.multi_label = data.multi_label
        self.num_classes = self.task.class_count
        self.cache.items.clear()

    def ensure_built(self, input_shape: Sequence[int]) -> None:
        if not self.built:
            with data_parallel.get_variable_scope(self):
                self.build(input_shape)

    def preprocess(self, network: keras.Model, images: Tensor) -> Tensor:
        """The input of `network` for these images."""
        return apply_preprocessor(network, images) if self.applies_preprocessor else images

    def logits(self, network: keras.Model, images: Tensor, *, training: bool = True) -> Tensor:
        """Float32 logits over the task's states, whatever the precision and the activation."""
        inputs = self.preprocess(network, images)
        outputs = data_parallel.run_sharded_forward(network, inputs, training=training)
        return self._convert_outputs(network, outputs)

    def logits_and_features(
        self, network: keras.Model, images: Tensor, *, training: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Also the input of the last dense layer."""
        extractor, inputs = self.get_feature_extractor(network), self.preprocess(network, images)
        outputs, features = data_parallel.run_sharded_forward(extractor, inputs, training=training)
        return self._convert_outputs(network, outputs), ops.cast(features, "float32")

    def _convert_outputs(self, network: keras.Model, outputs: Tensor) -> Tensor:
        return self.task.expand_states(self.task.convert_to_logits(network, outputs))

    def get_feature_extractor(self, network: keras.Model) -> keras.Model:
        return self.cache.get(
            ("features", id(network)), lambda: model_utils.build_feature_extractor(network)
        )

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        # Keras's own loops call this, and have already divided the batch among the devices.
        images = ops.cast(images, "float32")
        logits = [
            self._convert_outputs(each, each(self.preprocess(each, images), training=training))
            for each in self.networks
        ]
        return self.task.select_outputs(ops.softmax(sum(logits[1:], logits[0]) / len(logits)))

    @property
    def scoring_batch_size(self) -> int:
        values = GPU_BATCH_VALUES if backend.has_accelerator() else CPU_BATCH_VALUES
        return int(
            np.clip(values // np.prod(self.image_shape), 16, 1024)
        ) * data_parallel.get_replica_count(self)

    def predict_logits(
        self, loader: ImageLoader, rows: np.ndarray, features: bool = False
    ) -> list[np.ndarray]:
        """Each network's logits, `(networks, rows, classes)`, and if asked its features."""

        def score_images(images: Tensor) -> list[Tensor]:
            if not features:
                return [ops.stack([self.logits(n, images, training=False) for n in self.networks])]
            pairs = [self.logits_and_features(n, images, training=False) for n in self.networks]
            return [ops.stack(list(parts)) for parts in zip(*pairs, strict=True)]

        scores = self.map_images(("score", features), score_images, loader, rows)
        if not np.isfinite(scores[0]).all():
            raise DivergedError(
                "The network's outputs are not finite: training has diverged. Lower "
                "`learning_rate`, and check that the inputs are finite and scaled."
            )
        return scores

    def map_images(
        self,
        key: Hashable,
        function: Callable[[Tensor], list[Tensor]],
        loader: ImageLoader,
        rows: np.ndarray,
    ) -> list[np.ndarray]:
        """Applies `function` to the images of `rows`. It is compiled once for each `key`.

        `function` maps a float32 batch to tensors of shape `(networks, batch, ...)`.
        """

        def compile_function() -> Any:
            return self.compile_batch_function(lambda b: function(b[0]["images"]), self.variables)

        run, size = self.cache.get(key, compile_function), self.scoring_batch_size
        # The last batch is filled with repeats, so that only one shape is ever compiled.
        batches = np.resize(rows.astype("int32"), (-(-len(rows) // size), size))
        results = []
        for start in range(0, len(batches), BATCHES_PER_READ):
            results += run(loader([{"images": b}] for b in batches[start:][:BATCHES_PER_READ]))
        return [np.concatenate(parts, 1)[:, : len(rows)] for parts in zip(*results, strict=True)]

    def compile_batch_function(
        self, function: Callable[[list[Batch]], Any], state: list[Any], loop_length: int = 1
    ) -> Any:
        """Compiles a function of batches, to be called on the output of an `ImageLoader`."""
        wrapped = partial(_call_with_images, data_parallel.replicate_function(self, function))
        xla = bool(self.jit_compile) and data_parallel.allows_xla(self)
        return backend.compile_function(
            wrapped, state, xla=xla, eager=self.run_eagerly, loop_length=loop_length
        )

    def _predict_rows(self, loader: ImageLoader, rows: np.ndarray) -> np.ndarray:
        logits = self.predict_logits(loader, rows)[0].mean(axis=0)
        return self.task.select_outputs(softmax(logits, axis=-1))

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Class probabilities for a `Dataset`, or for anything that Keras's `predict` takes."""
        images = x.images if isinstance(x, Dataset) else x
        if isinstance(x, Dataset | np.ndarray) and len(x):
            self.ensure_built(images.shape)
            if not (batch_size or steps or callbacks or verbose in (1, 2)):
                loader = ImageLoader(images, keep_on_device=False)
                return self._predict_rows(loader, np.arange(len(x)))
            if not isinstance(images, np.ndarray):
                batches = np.split(np.arange(len(x)), range(0, len(x), batch_size or 32)[1:])
                stream = ((images[rows],) for rows in batches)
                return super().predict(stream, None, verbose, steps or len(batches), callbacks)
        return super().predict(images, batch_size, verbose, steps, callbacks)

    def remap_labels(self, data: Dataset) -> Dataset:
        """The data, with its labels numbered as they were in training."""
        self.ensure_built(data.images.shape)
        self.select_task(data)
        if not self.class_names:
            return self.pad_classes(data)
        if data.class_names == tuple(self.class_names):
            return data
        return with_classes(data, self.class_names, what="The data")

    def pad_classes(self, data: Dataset) -> Dataset:
        """The data without its true labels, and with a class for each of the network's outputs."""
        if data.multi_label and data.num_classes != self.output_count:
            raise InputError(
                f"The labels have {data.num_classes} tags, but the network has "
                f"{self.output_count} outputs. It needs one output for each tag."
            )
        if data.num_classes > self.num_classes:
            raise InputError(
                f"The labels have {data.num_classes} classes, up to {data.class_names[-1]!r}, but "
                f"the network has {self.output_count} outputs. Number "
                "the classes from 0, or widen its last layer."
            )
        names = (*data.class_names, *map(str, range(data.num_classes, self.num_classes)))
        soft_labels = data.soft_labels
        if soft_labels is not None:
            soft_labels = np.pad(soft_labels, [(0, 0), (0, len(names) - soft_labels.shape[1])])
        return replace(data, class_names=names, soft_labels=soft_labels, true_labels=None)

    def classifier(self) -> keras.Model:
        """The same predictions from a plain Keras model, which loads without keras-lnl."""
        images = keras.Input(self.image_shape, name="images")
        logits = []
        for index, network in enumerate(self.networks):
            outputs = network(self.preprocess(network, images))
            renamed = keras.Model(images, outputs, name=f"network_{index}")
            logits.append(self.task.convert_to_logits(network, renamed(images)))
        mean = keras.layers.Average(dtype="float32")(logits) if len(logits) > 1 else logits[0]
        return keras.Model(images, self.task.activate(mean), name="classifier")

    def export(self, filepath: Any, format: str = "tf_saved_model", verbose: Any = None) -> None:
        """Writes the plain classifier as a SavedModel, or as "keras", "onnx" or "tflite"."""
        format = {"tf_saved_model": "savedmodel", "litert": "tflite"}.get(format, format)
        names = self.task.get_output_names(self.class_names)
        export_model(
            self.classifier(), format, filepath, names, overwrite=True, multi_label=self.multi_label
        )


def _call_with_images(function: Callable[..., Any], batches: list[Batch], pixels: Tensor) -> Any:
    return function([gather_images(batch, pixels) for batch in batches])

"""With a frozen backbone: embed each image once, fit a head, and optionally fine-tune."""

import math
import warnings
from dataclasses import dataclass, replace

import keras
import numpy as np
from scipy.special import softmax

from keras_lnl.auditing.audit import audit_embeddings
from keras_lnl.auditing.tags.tag_audit import audit_tags
from keras_lnl.backbones.frozen_backbone import FrozenBackbone
from keras_lnl.config import registry
from keras_lnl.config.files import read_builtin_config
from keras_lnl.config.run_config import RunConfig
from keras_lnl.data import Dataset, Source
from keras_lnl.runs.data_loading import get_held_out_sets
from keras_lnl.runs.history import write_history
from keras_lnl.runs.migrations import matches_unrecorded_data
from keras_lnl.runs.pipeline import Pipeline, TrainingResult
from keras_lnl.runs.run_directory import RunDirectory
from keras_lnl.runs.training import TrainingPipeline


@dataclass(frozen=True)
class EmbeddingPipeline:
    """Audits the embeddings. That takes seconds, so it has no checkpoint and no deadline."""

    embedded: Source
    seed: int

    def run(self, directory: RunDirectory, deadline: float) -> TrainingResult:
        train = self.embedded.train
        audit = (audit_tags if train.multi_label else audit_embeddings)(train, self.seed)
        write_history(directory.history, audit.history)
        sets = get_held_out_sets(self.embedded)
        predictions = {name: audit.predict(data.images[:]) for name, data in sets.items()}
        return TrainingResult(audit.head, audit.label_quality, audit.history, predictions)


class FrozenPipeline:
    """Runs the method's own pipeline on embeddings, and joins its head to the backbone."""

    def __init__(self, config: RunConfig, source: Source) -> None:
        exact = config.precision != "auto"
        # "auto" means int8 for the embedding only. The head and fine-tuning stay in float32.
        config = config if exact else replace(config, precision="float32")
        self.config, self.source = config, source
        self.backbone = FrozenBackbone(
            config.backbone, image_size=config.embedding_size, exact=exact
        )
        sets = {name: self._embed_images(data) for name, data in get_held_out_sets(source).items()}
        val, test = sets.pop("val", None), sets.pop("test", None)
        self.embedded = Source(self._embed_images(source.train), val, test, sets)
        method = registry.get_method(config.method)
        self.head_pipeline: Pipeline = (
            EmbeddingPipeline(self.embedded, config.seed)
            if isinstance(method, registry.EmbeddingMethod)
            else TrainingPipeline(config, self.embedded, self._build_linear_head)
        )

    def run(self, directory: RunDirectory, deadline: float) -> TrainingResult:
        result = self.head_pipeline.run(directory, deadline)
        if self.config.finetune_epochs and result.finished:
            return self._fine_tune(result, directory, deadline)
        train = self.source.train
        return replace(
            result,
            build_classifier=lambda: self.backbone.classifier(
                _build_head(result), train.images.shape[1:], multi_label=train.multi_label
            ),
            predictions=result.predictions
            if train.multi_label
            else self._refine_predictions(result),
        )

    def _refine_predictions(self, result: TrainingResult) -> dict[str, np.ndarray]:
        """Held-out probabilities whose top class is that of the float32 model that is saved."""

        def predict(embeddings: np.ndarray) -> np.ndarray:
            return softmax(keras.ops.convert_to_numpy(_build_head(result)(embeddings)), axis=1)

        return {
            name: self.backbone.refine_predictions(data.images, result.predictions[name], predict)
            for name, data in get_held_out_sets(self.source).items()
        }

    def _embed_images(self, data: Dataset) -> Dataset:
        return replace(data, images=self.backbone.embed(data.images))

    def _build_linear_head(self) -> keras.Model:
        embeddings = self.embedded.train.images[:]
        # One scale for all features, at which a row has unit length, suits any backbone.
        scale = 1 / math.sqrt(embeddings.var(axis=0).sum() or 1)
        offset = -scale * embeddings.mean(axis=0)
        return keras.Sequential(
            [
                keras.Input(embeddings.shape[1:]),
                keras.layers.Rescaling(scale, offset.tolist(), dtype="float32"),
                keras.layers.Dense(self.embedded.train.num_classes, dtype="float32"),
            ]
        )

    def _fine_tune(
        self, result: TrainingResult, directory: RunDirectory, deadline: float
    ) -> TrainingResult:
        """Trains backbone and head together, on the labels as the frozen stage corrected them."""
        config = RunConfig.from_settings(
            replace(self.config, component_config={}, epochs=self.config.finetune_epochs).settings()
            | read_builtin_config("finetune")
        )
        train = self.source.train
        labels = result.label_quality.suggested.astype(np.uint8 if train.multi_label else np.int32)
        train = replace(train, labels=labels, votes=None)
        if (excluded := result.label_quality.excluded).any():
            train = train.take(np.flatnonzero(~excluded))
        head, shape = _build_head(result), train.images.shape[1:]
        stage = RunDirectory(directory.checkpoint / "fine-tuning")
        if not matches_unrecorded_data(stage, train):
            warnings.warn(
                "Fine-tuning starts again, because its checkpoint was trained on other labels.",
                stacklevel=1,
            )
            stage.state.unlink()
        tuned = TrainingPipeline(
            config, replace(self.source, train=train), lambda: self.backbone.network(head, shape)
        ).run(stage, deadline)
        history = result.history + [
            row | {"epoch": len(result.history) + row["epoch"], "phase": "fine-tuning"}
            for row in tuned.history
        ]
        write_history(directory.history, history)
        return replace(tuned, label_quality=result.label_quality, history=history)


def _build_head(result: TrainingResult) -> keras.Model:
    """The classifier of `result`, without its softmax or sigmoid."""
    head = result.build_classifier()
    last = head.layers[-1]
    is_activation = isinstance(last, keras.layers.Softmax | keras.layers.Activation)
    return keras.Model(head.input, last.input) if is_activation else head

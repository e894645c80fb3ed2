"""Estimates the quality of a data set's labels with a trained model."""

import warnings
from dataclasses import replace

import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_audit import audit_tags
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.auditing.trained_features import audit_trained_features
from keras_lnl.callbacks.kernel_split import find_label_groups
from keras_lnl.data import Dataset
from keras_lnl.errors import InputError
from keras_lnl.estimators.kernel_posterior import infer_classes
from keras_lnl.trainers.ensemble import Ensemble
from keras_lnl.trainers.image_loader import ImageLoader


def estimate_label_quality(
    model: Ensemble, data: Dataset, *, may_memorise: bool = True
) -> LabelQuality | TagQuality:
    """Scores each label of `data`, whose classes are numbered as the model's outputs are.

    Args:
        may_memorise: Whether the features may have memorised missing tags, or the labels of images
            of no class. The missing rate is then a lower bound, and such images are not sought.
    """
    loader, rows = ImageLoader(data.images, keep_on_device=False), np.arange(len(data))
    try:
        features = model.predict_logits(loader, rows, features=True)[1]
    except InputError:  # The network does not end in a dense layer of its own.
        features = model.predict_logits(loader, rows)[0]
    features = np.hstack([each.reshape(len(data), -1) for each in features])
    if data.multi_label:
        tag_quality = audit_tags(replace(data, images=features), seed=0).label_quality
        return _mark_as_lower_bound(tag_quality) if may_memorise else tag_quality
    out_of_class = None if may_memorise else _estimate_out_of_class(data, features)
    label_quality = audit_trained_features(
        data, features, seed=0, out_of_class_probability=out_of_class
    )
    for message in label_quality.warnings:
        warnings.warn(message, stacklevel=4)
    return label_quality


def _mark_as_lower_bound(quality: TagQuality) -> TagQuality:
    message = (
        "The audit is inconclusive: this method's network may have memorised wrong tags, so more "
        "may be wrong than it finds. Audit with kernel-teacher or a frozen pretrained network."
    )
    warnings.warn(message, stacklevel=5)
    low, high = quality.noise_rate_interval
    return replace(
        quality,
        noise_rate_interval=(low, max(high, 0.5)),
        conclusive=False,
        warnings=(message, *quality.warnings),
    )


def _estimate_out_of_class(data: Dataset, features: np.ndarray) -> np.ndarray | None:
    """None if no region has random labels, which does not prove that every image has a class."""
    confirmed = np.zeros(len(data), bool) if data.confirmed is None else data.confirmed
    groups, rng = find_label_groups(data), np.random.default_rng(0)
    probability = infer_classes(
        features, data.labels, confirmed, groups, rng, class_count=data.num_classes
    )[1]
    return probability if probability.any() else None

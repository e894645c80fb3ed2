"""Layers that act on training batches: mixers and per-image augmentation."""

from keras_lnl.layers.contrastive_view import ContrastiveView
from keras_lnl.layers.mixers import ConfidentMix, MixUp
from keras_lnl.layers.rand_augment import RandAugment
from keras_lnl.layers.weak_augment import WeakAugment

__all__ = ["ConfidentMix", "ContrastiveView", "MixUp", "RandAugment", "WeakAugment"]

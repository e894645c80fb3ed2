"""Pretrained networks by name, through keras-hub, each with its own preprocessing."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from keras_lnl.backbones.pretrained_metadata import PretrainedMetadata, is_pretrained, load_metadata
from keras_lnl.errors import InputError
from keras_lnl.utils.types import Tensor

if TYPE_CHECKING:
    import keras

__all__ = [
    "DEFAULT_BACKBONE",
    "get_default_image_size",
    "is_pretrained",
    "load_pretrained",
    "pool_tokens",
    "resize_to_rgb",
]

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
# Networks trained at 224 px lose accuracy below 112 px, and time grows with the area.
_MIN_DEFAULT_SIZE, _MAX_DEFAULT_SIZE = 112, 168


def get_default_image_size(name: str, native_size: int) -> int:
    """The network's input size for images whose shorter side is `native_size` pixels."""
    size = min(max(native_size, _MIN_DEFAULT_SIZE), _MAX_DEFAULT_SIZE)
    return load_metadata(name).round_input_size(size)


def load_pretrained(
    name: str, image_size: int, *, input_shape: tuple[int, ...] | None = None
) -> "keras.Model":
    """A trainable model from images of 0 to 255 to one embedding each.

    Args:
        name: `hf://OWNER/MODEL`, one of keras-hub's presets, or a directory that holds either.
        image_size: The network's input size in pixels, rounded to one that it supports.
        input_shape: `(height, width, 1 or 3)` of the images, which the model then resizes
            itself. By default `(image_size, image_size, 3)`.
    """
    import keras
    from keras import layers

    metadata = load_metadata(name)
    size = metadata.round_input_size(image_size)
    backbone = _load_backbone(name, metadata, size)

    images = keras.Input(input_shape or (image_size, image_size, 3), name="images")
    x = resize_to_rgb(images, size)
    x = layers.Rescaling(metadata.scale.tolist(), metadata.offset.tolist())(x)
    x = backbone(keras.tree.pack_sequence_as(backbone.input, [x]))
    if len(x.shape) == 4:
        x = layers.GlobalAveragePooling2D()(x)
    elif len(x.shape) == 3:
        x = pool_tokens(x, patch_count=(size // metadata.patch_size) ** 2)
    return keras.Model(images, x, name="embedder")


def pool_tokens(tokens: Tensor, patch_count: int) -> Tensor:
    """Concatenates the class token, if there is one, and the mean of the patch tokens.

    Class, register and distillation tokens precede the patches. Swin has none, and merges patches.
    """
    from keras import layers

    prefix_length = tokens.shape[1] - patch_count
    if prefix_length <= 0:
        return layers.GlobalAveragePooling1D()(tokens)
    patch_mean = layers.GlobalAveragePooling1D()(tokens[:, prefix_length:])
    return layers.Concatenate()([tokens[:, 0], patch_mean])


def resize_to_rgb(images: Tensor, size: int) -> Tensor:
    """Resizes to `size` x `size`, and repeats a single channel three times."""
    from keras import layers

    x = _resize_bicubic(images, size)
    return layers.Concatenate()([x, x, x]) if x.shape[-1] == 1 else x


def _load_backbone(name: str, metadata: PretrainedMetadata, size: int) -> "keras.Model":
    import keras_hub
    from safetensors import SafetensorError

    try:
        backbone = keras_hub.models.Backbone.from_preset(
            str(metadata.directory), image_shape=(size, size, 3)
        )
    except (ValueError, TypeError, KeyError, OSError, SafetensorError) as error:
        raise InputError(
            f"keras-hub cannot load {name!r} as an image network: {str(error).splitlines()[0]} "
            f"Choose another, such as {DEFAULT_BACKBONE}."
        ) from error
    if len(backbone.inputs) != 1 or len(backbone.outputs) != 1:
        raise InputError(
            f"{name!r} does not map one image to one set of features. "
            f"Choose a network that does, such as {DEFAULT_BACKBONE}."
        )
    if isinstance(backbone, keras_hub.models.DINOV2Backbone):
        return _freeze_position_embeddings(backbone, size)
    return backbone


def _freeze_position_embeddings(backbone: "keras.Model", size: int) -> "keras.Model":
    """A copy of DINOv2 that computes the same after saving and loading.

    keras-hub interpolates the position embeddings anew on each load, differently on each backend,
    and saves trained ones inexactly. The copy holds them at their final size, frozen. It
    also drops the mask token, which only pretraining uses.
    """
    frozen = type(backbone).from_config(
        backbone.get_config() | {"position_embedding_shape": (size, size), "use_mask_token": False}
    )
    kept = [weight for weight in backbone.weights if weight.name != "mask_token"]
    for new, old in zip(frozen.weights, kept, strict=True):
        is_position = old is backbone.embeddings.position_embeddings
        source = backbone.embeddings.interpolated_position_embeddings if is_position else old
        # A copy, because JAX refuses a model in which two weights share a buffer.
        new.assign(np.array(source.numpy()))
    frozen.embeddings.interpolated_position_embeddings.trainable = False
    return frozen


def _resize_bicubic(images: Tensor, size: int) -> Tensor:
    """Pillow's bicubic resizing, as two constant matrices.

    Keras's own bicubic resizing differs between backends, and TFLite has no such operation.
    """
    from keras import layers

    if images.shape[1:3] == (size, size):
        return images
    x = layers.Permute((3, 1, 2))(images)
    for order in (1, 3, 2), (3, 2, 1):  # The width, then the height.
        length = x.shape[-1]
        identity = Image.fromarray(np.eye(length, dtype=np.float32))
        resample = layers.Dense(size, use_bias=False, trainable=False)
        x = layers.Permute(order)(resample(x))
        kernel = identity.resize((size, length), Image.Resampling.BICUBIC)
        resample.set_weights([np.asarray(kernel)])
    return x

"""Reads DINOv2-small in the format of transformers, without keras-hub."""

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from keras_lnl.backbones.pretrained_metadata import PretrainedMetadata
from keras_lnl.errors import InputError

NORM_EPSILON = 1e-6
# The only architecture on which the error of the int8 engine has been measured.
_SUPPORTED_CONFIG = {
    "architectures": ["Dinov2Model"],
    "hidden_size": 384,
    "num_hidden_layers": 12,
    "hidden_act": "gelu",
    "use_swiglu_ffn": False,
    "torch_dtype": "float32",
}

#: A kernel of shape `(inputs, outputs)`, or a normalization's scale, and a bias.
type Affine = tuple[np.ndarray, np.ndarray]


def is_dinov2_small(metadata: PretrainedMetadata) -> bool:
    matches = all(metadata.config.get(key) == value for key, value in _SUPPORTED_CONFIG.items())
    return matches and (metadata.directory / "model.safetensors").is_file()


class Dinov2Weights:
    """A checkpoint's weights, for images of `size` x `size` pixels.

    Attributes:
        grid_size: The number of patches along each side.
        blocks: The prefix of the layer names of each transformer block.
    """

    def __init__(self, metadata: PretrainedMetadata, size: int) -> None:
        self._metadata, self._path = metadata, metadata.directory / "model.safetensors"
        self.patch_size, self.grid_size = metadata.patch_size, size // metadata.patch_size
        self.width: int = metadata.config["hidden_size"]
        self.head_count: int = metadata.config["num_attention_heads"]
        block_count = metadata.config["num_hidden_layers"]
        self.blocks = [f"encoder.layer.{index}" for index in range(block_count)]
        try:
            self._tensors = load_file(self._path)
        except SafetensorError as error:
            raise InputError(f"Cannot read {self._path} ({error}). Download it again.") from error

    def get_affine(self, layer: str) -> Affine:
        return self._get_tensor(f"{layer}.weight").T, self._get_tensor(f"{layer}.bias")

    def compute_scaled_affine(self, layer: str, layer_scale: str) -> Affine:
        """A dense layer, multiplied by the `layer_scale` that follows it."""
        (kernel, bias), scale = self.get_affine(layer), self._get_tensor(f"{layer_scale}.lambda1")
        return kernel * scale, bias * scale

    def compute_patch_embedding(self) -> Affine:
        """The map from flattened patches of 0 to 255, after a row of zeros, to the first tokens.

        The bias has a row for each token, and includes the class token and the positions.
        """
        kernel, bias = self.get_affine("embeddings.patch_embeddings.projection")
        kernel = kernel.transpose(1, 0, 2, 3)  # To (row, column, channel, output).
        bias = bias + self._metadata.offset @ kernel.sum(axis=(0, 1))
        kernel = (kernel * self._metadata.scale[:, None]).reshape(-1, self.width)
        positions = self._get_tensor("embeddings.position_embeddings")[0]
        side = round((len(positions) - 1) ** 0.5)
        # Through Keras, because the result depends on the backend, and must match keras-hub's.
        resized = keras.ops.image.resize(
            positions[1:].reshape(1, side, side, -1), (self.grid_size, self.grid_size), "bicubic"
        )
        class_token = self._get_tensor("embeddings.cls_token")[0] + positions[:1]
        patch_biases = bias + keras.ops.convert_to_numpy(resized).reshape(-1, self.width)
        return kernel.astype(np.float32), np.vstack([class_token, patch_biases], dtype=np.float32)

    def _get_tensor(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            raise InputError(f"{self._path} has no tensor {name!r}. Download it again.")
        return np.asarray(self._tensors[name], np.float32)

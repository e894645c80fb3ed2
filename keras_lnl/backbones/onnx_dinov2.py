"""DINOv2 for inference on a CPU: an ONNX Runtime graph, built directly from its safetensors.

The residual stream is centred and multiplied by a random rotation, as in QuaRot (Ashkboos et al.,
2024, arXiv:2404.00456). Both fold into the kernels and leave the output unchanged, but spread
DINOv2's outlier channels, which would otherwise take up most of the int8 range.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from PIL import Image

from keras_lnl.backbones.dinov2_weights import NORM_EPSILON, Affine, Dinov2Weights
from keras_lnl.backbones.onnx_graph import INPUT_NAME, OnnxGraph
from keras_lnl.backbones.token_merging import Tokens, merge_tokens
from keras_lnl.utils.prefetching import CPU_COUNT

# By block, the fraction of the remaining tokens to merge before its MLP. Earlier blocks are
# several times as sensitive, and the last block's merge does not affect the class token.
_MERGE_FRACTIONS = {6: 0.22, 11: 0.48}
# A smaller grid of patches has too few redundant ones: merging triples the error at 8 x 8.
_MIN_MERGED_GRID_SIZE = 10


class OnnxDinov2:
    """Computes the embeddings of `load_pretrained`.

    Args:
        approximate: Multiply in int8, and merge similar tokens in the later blocks.
    """

    def __init__(self, weights: Dinov2Weights, *, approximate: bool) -> None:
        self._size = weights.grid_size * weights.patch_size
        builder = _GraphBuilder(weights, self._size, approximate)
        self._session = builder.graph.create_session(builder.apply_network())

    def embed(self, images: np.ndarray) -> np.ndarray:
        """Float32 `(N, D)` for uint8 `(N, height, width, 1 or 3)`."""
        limit = os.environ.get("OMP_NUM_THREADS", "")
        pool = ThreadPoolExecutor(int(limit) if limit.isdecimal() and int(limit) else CPU_COUNT)
        try:
            # One image per run, so that its int8 ranges do not depend on other images.
            return np.stack(list(pool.map(self._embed_image, images)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _embed_image(self, image: np.ndarray) -> np.ndarray:
        size, pixels = self._size, image.astype(np.float32)
        if pixels.shape[:2] != (size, size):
            channels = map(Image.fromarray, pixels.transpose(2, 0, 1))
            resized = [each.resize((size, size), Image.Resampling.BICUBIC) for each in channels]
            pixels = np.stack([np.asarray(each) for each in resized], axis=-1)
        pixels = np.ascontiguousarray(np.broadcast_to(pixels, (size, size, 3)))
        return self._session.run(None, {INPUT_NAME: pixels})[0].ravel()


class _GraphBuilder:
    def __init__(self, weights: Dinov2Weights, size: int, approximate: bool) -> None:
        self.graph = OnnxGraph((size, size, 3), quantize=approximate)
        self._weights, self._approximate, self._grid_size = weights, approximate, weights.grid_size
        gaussian = np.random.default_rng(0).standard_normal((weights.width, weights.width))
        self._rotation = np.linalg.qr(gaussian)[0].astype(np.float32)
        # With a centred stream, layer normalization is RMS normalization, which a rotation keeps.
        self._to_stream = self._rotation - self._rotation.mean(axis=0)

    def apply_network(self) -> str:
        """The class token and the mean of the patch tokens, shape `(2, width)`."""
        apply = self.graph.apply
        tokens = self._embed_patches()
        for index, block in enumerate(self._weights.blocks):
            tokens = self._apply_block(tokens, block, _MERGE_FRACTIONS.get(index, 0))
        masks = np.zeros((2, tokens.count))
        masks[0, 0], masks[1, 1:] = 1, 1 / self._grid_size**2
        pooling = apply("Mul", masks, apply("Transpose", tokens.sizes))
        pooled = apply("MatMul", pooling, self._normalize(tokens.values))
        return apply("Gemm", pooled, *self._compute_norm_affine("layernorm"))

    def _embed_patches(self) -> Tokens:
        apply, grid_size = self.graph.apply, self._grid_size
        kernel, bias = (each @ self._to_stream for each in self._weights.compute_patch_embedding())
        x = apply("Reshape", INPUT_NAME, [grid_size, self._weights.patch_size, grid_size, -1])
        x = apply("Reshape", apply("Transpose", x, perm=[0, 2, 1, 3]), [grid_size**2, -1])
        x = apply("Concat", bias[:1], apply("Gemm", x, kernel, bias[1:]), axis=0)
        return Tokens(x, apply("Identity", np.ones((len(bias), 1))), len(bias))

    def _apply_block(self, tokens: Tokens, block: str, merge_fraction: float) -> Tokens:
        apply = self.graph.apply
        x, attention = self._apply_attention(tokens, block)
        affine = self._compute_output_affine(block, "attention.output.dense", "layer_scale1")
        x = self.graph.apply_dense(x, *affine)
        tokens = replace(tokens, values=apply("Add", tokens.values, x))
        if merge_fraction and self._approximate and self._grid_size >= _MIN_MERGED_GRID_SIZE:
            count = int(merge_fraction * tokens.count)
            features = self.graph.apply_dense(
                self._normalize(tokens.values), *self._compute_norm_affine(f"{block}.norm2")
            )
            class_attention = apply("ReduceMean", apply("Gather", attention, 0, axis=2), [1])
            class_attention = apply("Reshape", class_attention, [-1, 1])
            tokens = merge_tokens(self.graph, tokens, features, class_attention, count)
        x = self._read_stream(self._normalize(tokens.values), block, "norm2", "mlp.fc1")
        affine = self._compute_output_affine(block, "mlp.fc2", "layer_scale2")
        x = self.graph.apply_gelu_dense(x, tokens.count, *affine)
        return replace(tokens, values=apply("Add", tokens.values, x))

    def _apply_attention(self, tokens: Tokens, block: str) -> tuple[str, str]:
        """The output before projection, and the probabilities, shape `(1, heads, count, count)`."""
        apply, head_count = self.graph.apply, self._weights.head_count
        x = apply("Unsqueeze", self._normalize(tokens.values), [0])
        inputs = [
            self._read_stream(x, block, "norm1", f"attention.attention.{name}")
            for name in ("query", "key", "value")
        ]
        if tokens.count <= self._grid_size**2:
            # A merged token gets the attention of all the tokens that it replaces.
            log_sizes = apply("Log", apply("Transpose", tokens.sizes))
            inputs.append(apply("Expand", log_sizes, [tokens.count, tokens.count]))
        x, *_, probabilities = self.graph.apply_with_outputs(
            "Attention",
            4,
            *inputs,
            q_num_heads=head_count,
            kv_num_heads=head_count,
            qk_matmul_output_mode=3,
        )
        return apply("Squeeze", x, [0]), probabilities

    def _normalize(self, x: str) -> str:
        return self.graph.apply(
            "RMSNormalization", x, np.ones(self._weights.width), epsilon=NORM_EPSILON
        )

    def _read_stream(self, normalized: str, block: str, norm: str, dense: str) -> str:
        norm_kernel, norm_bias = self._compute_norm_affine(f"{block}.{norm}")
        kernel, bias = self._weights.get_affine(f"{block}.{dense}")
        return self.graph.apply_dense(normalized, norm_kernel @ kernel, norm_bias @ kernel + bias)

    def _compute_output_affine(self, block: str, dense: str, scale: str) -> Affine:
        """The kernel and bias of a dense layer whose scaled output is added to the stream."""
        kernel, bias = self._weights.compute_scaled_affine(f"{block}.{dense}", f"{block}.{scale}")
        return kernel @ self._to_stream, bias @ self._to_stream

    def _compute_norm_affine(self, layer: str) -> Affine:
        """The kernel and bias from the normalized stream to the layer's unrotated output."""
        scale, bias = self._weights.get_affine(layer)
        return self._rotation.T * scale, bias

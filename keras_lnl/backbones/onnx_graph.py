"""Builds an ONNX graph from NumPy weights, with matrix products in int8 or float32."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

INPUT_NAME = "input"
_OPSET_VERSION, _IR_VERSION = 23, 11
_RUNTIME_DOMAIN = "com.microsoft"
_GELU_MINIMUM, _GELU_ZERO_POINT = -0.17, 32


def quantize_kernel(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Int8 values for an `(inputs, outputs)` kernel, and a scale per output. `inputs` is even.

    Without VNNI, x86 adds the uint8 x int8 products of rows 2k and 2k + 1 in saturating int16.
    Limiting each pair's sum to 128 prevents saturation, with less error than 7-bit weights.
    """
    limits = np.maximum(np.abs(kernel).max(axis=0), np.abs(kernel[::2] + kernel[1::2]).max(axis=0))
    scales = np.where(limits > 0, limits / 127, 1).astype(np.float32)
    return np.rint(kernel / scales).astype(np.int8), scales


class OnnxGraph:
    """A graph with one float32 input, `INPUT_NAME`. A tensor is referred to by its name."""

    def __init__(self, input_shape: tuple[int, ...], *, quantize: bool) -> None:
        self._input = helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, input_shape)
        self._quantize = quantize
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node. An input is a tensor's name, a constant, or "" to omit an optional one."""
        return self.apply_with_outputs(operator, 1, *inputs, **attributes)[0]

    def apply_with_outputs(
        self, operator: str, output_count: int, *inputs: Any, **attributes: Any
    ) -> list[str]:
        names = [each if isinstance(each, str) else self._add_constant(each) for each in inputs]
        outputs = [f"node{len(self._nodes)}:{index}" for index in range(output_count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def apply_dense(self, x: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        """`x @ kernel + bias`. In int8, all of `x` shares one range, measured in each run."""
        if not self._quantize:
            return self.apply("Add", self.apply("MatMul", x, kernel), bias)
        weights, scales = quantize_kernel(kernel)
        return self.apply(
            "DynamicQuantizeMatMul", x, weights, scales, "", bias, domain=_RUNTIME_DOMAIN
        )

    def apply_gelu_dense(self, x: str, row_count: int, kernel: np.ndarray, bias: np.ndarray) -> str:
        """`gelu(x) @ kernel + bias`. In int8 each row has its own range, as a few hold outliers."""
        apply = self.apply
        if not self._quantize:
            return self.apply_dense(apply("Gelu", x), kernel, bias)
        x = apply("Gelu", x, approximate="tanh")
        steps = apply("Div", apply("ReduceMax", x, [1]), 255.0 - _GELU_ZERO_POINT)
        steps = apply("Max", steps, -_GELU_MINIMUM / _GELU_ZERO_POINT)
        zero_point = np.uint8(_GELU_ZERO_POINT)
        zero_points = np.full(row_count, zero_point)
        x = apply("QuantizeLinear", x, apply("Reshape", steps, [-1]), zero_points, axis=0)
        weights, scales = quantize_kernel(kernel)
        x = apply(
            "MatMulIntegerToFloat", x, weights, 1.0, scales, zero_point, domain=_RUNTIME_DOMAIN
        )
        return apply("Add", apply("Mul", x, steps), bias)

    def create_session(self, output: str) -> onnxruntime.InferenceSession:
        """A session that computes `output` in the calling thread. Threads may share it."""
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "graph", [self._input], outputs, self._constants),
            opset_imports=[
                helper.make_opsetid("", _OPSET_VERSION),
                helper.make_opsetid(_RUNTIME_DOMAIN, 1),
            ],
            ir_version=_IR_VERSION,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

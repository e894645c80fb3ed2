"""Merges similar tokens of a vision transformer, in an ONNX graph.

This is the bipartite matching of ToMe (Bolya et al., 2023, arXiv:2210.09461), except that a pair's
cost is weighted by the class token's attention, which keeps the tokens that it depends on.
"""

from dataclasses import dataclass

import numpy as np

from keras_lnl.backbones.onnx_graph import OnnxGraph

# The weight of a token that gets no attention, relative to the mean attention.
_MIN_WEIGHT = 0.6


@dataclass(frozen=True)
class Tokens:
    """One image's tokens, the class token first.

    Attributes:
        values: A tensor of shape `(count, width)`.
        sizes: A tensor of shape `(count, 1)`: how many original tokens each is the mean of.
    """

    values: str
    sizes: str
    count: int


def merge_tokens(
    graph: OnnxGraph, tokens: Tokens, features: str, attention: str, merge_count: int
) -> Tokens:
    """Merges `merge_count` tokens at odd indices into tokens at even indices other than 0.

    Args:
        features: Shape `(count, any)`. Tokens are compared by the cosine distance of these.
        attention: Shape `(count, 1)`: the class token's attention to each token.
    """
    apply = graph.apply
    sources, targets = np.arange(1, tokens.count, 2), np.arange(2, tokens.count, 2)
    features = apply("LpNormalization", features)
    similarities = apply(
        "Gemm", apply("Gather", features, sources), apply("Gather", features, targets), transB=1
    )
    # Ward's criterion: the distance times a * b / (a + b), for weights a and b.
    floor = apply("Div", tokens.sizes, apply("ReduceSum", tokens.sizes))
    inverse_weights = apply("Reciprocal", apply("Add", attention, apply("Mul", floor, _MIN_WEIGHT)))
    divisors = apply(
        "Add",
        apply("Gather", inverse_weights, sources),
        apply("Transpose", apply("Gather", inverse_weights, targets)),
    )
    costs = apply("Div", apply("Sub", 1.0, similarities), divisors)
    best_targets = apply("Gather", targets, apply("ArgMin", costs, axis=1))
    best_costs = apply("ReduceMin", costs, [1], keepdims=0)
    order = graph.apply_with_outputs("TopK", 2, best_costs, [len(sources)], largest=0)[1]
    merged, unmerged = graph.apply_with_outputs(
        "Split", 2, order, [merge_count, len(sources) - merge_count]
    )
    kept = apply("Concat", [0], targets, apply("Gather", sources, unmerged), axis=0)
    count = tokens.count - merge_count
    # Sorted, so that the next matching also compares spatial neighbours.
    kept = graph.apply_with_outputs("TopK", 2, kept, [count], largest=0)[0]
    source_rows = apply("Gather", sources, merged)
    target_rows = apply("Gather", best_targets, merged)

    def sum_merged_rows(x: str) -> str:
        sums = apply("ScatterND", x, target_rows, apply("Gather", x, source_rows), reduction="add")
        return apply("Gather", sums, kept)

    sizes = sum_merged_rows(tokens.sizes)
    sums = sum_merged_rows(apply("Mul", tokens.values, tokens.sizes))
    return Tokens(apply("Div", sums, sizes), sizes, count)

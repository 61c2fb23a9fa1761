"""A forest as one TreeEnsemble node.

The stock converters write the older tree operators, which take more memory, and round thresholds to the nearest
float32, which sends a value on a threshold down the wrong branch.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike
from onnx import numpy_helper

from export.graphs.builder import GraphBuilder
from export.graphs.trees.forest import LEAF, Forest, Indices, Tree, last_float64_rounding_to
from firmware_bridge.frames import Floats

_BRANCH_LEQ = 0
_IS_SPLIT, _IS_LEAF = 0, 1
_Branch = tuple[int, int]
"""The index of a split or a leaf, and which of the two it is."""


def add_forest(builder: GraphBuilder, rows: str, forest: Forest, dtype: DTypeLike = np.float32) -> str:
    """Add the node that takes rows to margins of shape (rows, outputs), both float32 or both float64.

    Margins are raw: the runtime's own sigmoid and softmax options have changed between its releases.
    """
    tables = _Tables()
    for tree in forest.trees:
        for outputs, weights in _one_output_a_leaf(tree):
            tables.add_tree(tree, outputs, weights)
    for output, intercept in enumerate(forest.intercept.tolist()):
        if intercept or not tables.roots:
            tables.add_constant(output, intercept)
    columns, thresholds, missing_goes_left, lefts, left_is_leaf, rights, right_is_leaf = zip(
        *tables.splits, strict=True
    )
    leaf_outputs, leaf_weights = zip(*tables.leaves, strict=True)
    cuts = np.array(thresholds, forest.precision)
    return builder.op(
        "TreeEnsemble",
        rows,
        domain="ai.onnx.ml",
        n_targets=len(forest.intercept),
        tree_roots=tables.roots,
        nodes_modes=numpy_helper.from_array(np.full(len(columns), _BRANCH_LEQ, np.uint8)),
        nodes_featureids=columns,
        nodes_splits=numpy_helper.from_array(cuts if dtype == cuts.dtype else last_float64_rounding_to(cuts)),
        nodes_missing_value_tracks_true=missing_goes_left,
        nodes_truenodeids=lefts,
        nodes_trueleafs=left_is_leaf,
        nodes_falsenodeids=rights,
        nodes_falseleafs=right_is_leaf,
        leaf_targetids=leaf_outputs,
        leaf_weights=numpy_helper.from_array(np.array(leaf_weights, dtype)),
    )


def _one_output_a_leaf(tree: Tree) -> Iterator[tuple[Indices, Floats]]:
    """The operator's leaves add to one output each, so a leaf that adds to several takes as many copies of the tree."""
    values = np.where((tree.left == LEAF)[:, None], tree.value, 0)
    nonzero_first = np.argsort(values == 0, axis=1, kind="stable")
    for outputs in nonzero_first.T[: np.count_nonzero(values, axis=1).max()]:
        yield outputs, values[np.arange(len(values)), outputs]


class _Tables:
    """The operator's lists of splits and leaves."""

    def __init__(self) -> None:
        self.roots: list[int] = []
        self.splits: list[tuple[int, float, int, int, int, int, int]] = []
        self.leaves: list[tuple[int, float]] = []

    def add_tree(self, tree: Tree, outputs: Indices, weights: Floats) -> None:
        """Branches that add nothing are cut down to a leaf."""
        if tree.left[0] == LEAF:
            self.add_constant(int(outputs[0]), weights[0])
            return
        leaves = zip(outputs.tolist(), weights.tolist(), strict=True)
        branches = [self._leaf(output, weight) if weight else None for output, weight in leaves]
        for node in tree.splits[::-1].tolist():
            left, right = branches[int(tree.left[node])], branches[int(tree.right[node])]
            if left or right:
                rule = int(tree.column[node]), float(tree.threshold[node]), int(tree.missing_goes_left[node])
                self.splits.append((*rule, *(left or self._leaf(0, 0)), *(right or self._leaf(0, 0))))
                branches[node] = len(self.splits) - 1, _IS_SPLIT
        self.roots.append(len(self.splits) - 1)

    def add_constant(self, output: int, weight: float) -> None:
        """Add a constant as a split with the same leaf on both sides, which is cheaper than an Add node."""
        self.roots.append(len(self.splits))
        self.splits.append((0, 0.0, 0, *self._leaf(output, weight), *self._leaf(output, weight)))

    def _leaf(self, output: int, weight: float) -> _Branch:
        self.leaves.append((output, weight))
        return len(self.leaves) - 1, _IS_LEAF

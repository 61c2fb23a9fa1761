"""Which columns moved a forest's margin for a row, by Saabas's path contributions.

Each split on a row's path credits its column with the change that it makes to the expected margin. A leaf has one
path, so its credits are worked out here, and the graph only finds the leaves and adds up their rows of a table.
"""

from dataclasses import replace

import numpy as np

from export.graphs.builder import GraphBuilder
from export.graphs.trees.forest import LEAF, Cuts, Forest, Indices, Tree
from export.graphs.trees.node import add_forest
from firmware_bridge.frames import Floats


class Contributions:
    """The contributions of a one-output forest. They are whole steps, so that their sum never depends on its order."""

    def __init__(self, forest: Forest, width: int) -> None:
        self._trees = forest.trees
        credit = np.concatenate([_credits(tree, width)[tree.left == LEAF] for tree in forest.trees])
        self.step = float(np.abs(credit).max() or 1) / np.iinfo(np.int16).max
        """The margin that one step stands for."""
        self._table = np.rint(credit / self.step).astype(np.int16)
        leaves_so_far = np.cumsum(np.concatenate([tree.left == LEAF for tree in forest.trees]))
        self._table_rows = np.split(leaves_so_far - 1, np.cumsum([len(tree.left) for tree in forest.trees])[:-1])

    def of(self, rows: Cuts) -> Floats:
        """Return each column's contribution to each row's margin, in steps."""
        total = np.zeros(rows.shape)
        for tree, table_rows in zip(self._trees, self._table_rows, strict=True):
            total += self._table[table_rows[_leaves_reached(tree, rows)]]
        return total

    def add_to(self, builder: GraphBuilder, rows: str) -> str:
        """Add the nodes that compute `of` for float64 rows, as float32."""
        outputs = np.eye(len(self._trees))
        leaf_finders = tuple(
            replace(tree, value=np.outer(table_rows, output))
            for tree, table_rows, output in zip(self._trees, self._table_rows, outputs, strict=True)
        )
        leaves = add_forest(builder, rows, Forest(leaf_finders, np.zeros(len(outputs))), np.float64)
        by_tree = builder.op("Gather", self._table, builder.cast(leaves, np.int32))
        return builder.op("ReduceSum", builder.cast(by_tree, np.float32), [1], keepdims=0)


def _credits(tree: Tree, width: int) -> Floats:
    """For each node, what each column has added on the way to it."""
    expected = tree.value[:, 0].copy()
    for node in tree.splits[::-1]:
        children = [tree.left[node], tree.right[node]]
        expected[node] = np.average(expected[children], weights=tree.cover[children] + np.finfo(float).tiny)
    credit = np.zeros((len(expected), width))
    for node in tree.splits:
        children = [tree.left[node], tree.right[node]]
        credit[children] = credit[node]
        credit[children, tree.column[node]] += expected[children] - expected[node]
    return credit


def _leaves_reached(tree: Tree, rows: Cuts) -> Indices:
    nodes = np.zeros(len(rows), np.intp)
    while len(moving := np.flatnonzero(tree.left[nodes] != LEAF)):
        at = nodes[moving]
        values = rows[moving, tree.column[at]]
        goes_left = np.where(np.isnan(values), tree.missing_goes_left[at], values <= tree.threshold[at])
        nodes[moving] = np.where(goes_left, tree.left[at], tree.right[at])
    return nodes

"""The rows on which a converted forest is most likely to be wrong."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from export.graphs.proof import each_column_blanked
from export.graphs.trees.forest import Cuts, Forest, Tree, next_above, next_below

_CELLS_A_BATCH = 500_000


def edge_cases(forest: Forest, rows: ArrayLike) -> Iterator[Cuts]:
    """Batches of rows, made from a few ordinary ones, that try every split and every column.

    Each split gets rows that reach it and hold its threshold, both neighbours of that, and NaN.
    Each column is NaN and 0 in turn, and then all are.
    """
    ordinary = np.asarray(rows, forest.precision)
    batch: list[Cuts] = []
    cells = 0
    for index, tree in enumerate(forest.trees):
        batch.append(_at_each_split(tree, ordinary[index % len(ordinary)]))
        cells += batch[-1].size
        if cells >= _CELLS_A_BATCH:
            yield np.concatenate(batch)
            batch, cells = [], 0
    all_blank = np.full((2, ordinary.shape[1]), [[np.nan], [0]], np.float32)
    yield np.concatenate([*batch, each_column_blanked(ordinary[:3]), all_blank])


def _at_each_split(tree: Tree, ordinary: Cuts) -> Cuts:
    above = next_above(tree.threshold)
    above[np.isinf(above)] = np.nan  # Only NaN passes a split that parts missing values from all others.
    splits = tree.splits
    reaching = np.tile(ordinary, (len(tree.left), 1))
    for node in splits.tolist():
        left, right, column = tree.left[node], tree.right[node], tree.column[node]
        reaching[left] = reaching[right] = reaching[node]
        if not reaching[node, column] <= tree.threshold[node]:
            reaching[left, column] = tree.threshold[node]
        if not reaching[node, column] > tree.threshold[node]:
            reaching[right, column] = above[node]
    trials = np.stack([next_below(tree.threshold), tree.threshold, above, np.full_like(above, np.nan)])
    cases = np.tile(reaching[splits], (len(trials), 1, 1))
    cases[:, np.arange(len(splits)), tree.column[splits]] = trials[:, splits]
    return cases.reshape(-1, len(ordinary))

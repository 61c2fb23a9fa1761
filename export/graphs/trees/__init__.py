"""LightGBM, XGBoost and scikit-learn trees as one exact ONNX node.

    forest = read_forest(estimator)
    margins = add_forest(builder, float32_rows, forest)

To prove the graph, compare it with `raw_margins(estimator, rows)` on `edge_cases(forest, some_rows)`.
"""

from export.graphs.trees.cases import edge_cases
from export.graphs.trees.forest import Forest, Tree
from export.graphs.trees.libraries import raw_margins, read_forest
from export.graphs.trees.node import add_forest

__all__ = ["Forest", "Tree", "add_forest", "edge_cases", "raw_margins", "read_forest"]

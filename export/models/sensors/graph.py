"""The sensor models as ONNX graphs. They are float64 throughout, since Q is a small difference of large sums."""

from collections.abc import Callable, Iterator

import numpy as np
import onnx

from edge.monitors.sensors.monitor import GRAPH_NAME, SensorsSpec
from edge.monitors.sensors.relations import RELATIONS_GRAPH
from export.graphs.builder import ROWS, GraphBuilder
from export.graphs.proof import ProvenGraph, prove
from firmware_bridge.frames import Floats
from training.rows import subsample
from training.sensors.fit import Calibrated
from training.sensors.kpca import KernelModel
from training.sensors.mixture import TAIL_FREEDOM, Mixture
from training.sensors.partial import PartialScorer, incidence_matrix
from training.sensors.residual import LARGEST_LEVEL, LEVEL_RATE, ResidualScorer

_TOLERANCE = 1e-6
_MOST_REAL_ROWS = 4096
_KNOWN_ROWS = 6


def convert_sensors(calibrated: Calibrated, real_rows: Floats) -> dict[str, ProvenGraph]:
    """The model's graphs by name. Raises ProofError."""
    spec, scorer = calibrated.spec, calibrated.scorer
    graph = _partial_graph(scorer, len(spec.channels)) if isinstance(scorer, PartialScorer) else _residual_graph(scorer)
    mean, sd = np.array([(profile.mean, profile.sd) for profile in spec.profiles]).T
    sizes = np.geomspace(0.1, 10, _KNOWN_ROWS)[:, None]
    known = mean + sd * sizes * np.random.default_rng(0).standard_normal((_KNOWN_ROWS, len(mean)))
    rows = np.vstack([subsample(real_rows, _MOST_REAL_ROWS), *_edge_cases(spec, mean)])
    cases = rows[:1], rows[1:]  # A live gateway scores single rows, so one case is a single row.
    graphs: dict[str, tuple[onnx.ModelProto, Callable[[Floats], Floats]]] = {GRAPH_NAME: (graph, scorer.outputs)}
    if calibrated.mixture:
        graphs[RELATIONS_GRAPH] = _relations_graph(calibrated.mixture), calibrated.mixture.outputs
    return {name: prove(*pair, cases=cases, known_rows=known, tolerance=_TOLERANCE) for name, pair in graphs.items()}


def _edge_cases(spec: SensorsSpec, mean: Floats) -> Iterator[Floats]:
    """Yield rows with each sensor at 0, at its limits and far beyond. None is NaN, as the monitor fills those."""
    for channel, profile in enumerate(spec.profiles):
        rows = np.tile(mean, (6, 1))
        rows[1:, channel] = 0, *(profile.mean + profile.span * np.array([-1e3, 1e3, -1, 1]))
        yield rows


def _residual_graph(scorer: ResidualScorer) -> onnx.ModelProto:
    model = scorer.model
    assert isinstance(model, KernelModel)  # The linear model is only compared, and never exported.
    count, each_row = len(model.mean), [1]
    # The scores are never formed: with their weights they fold into one matrix on the kernel values.
    pull_matrix = (model.loadings * model.weights) @ model.loadings.T
    pull_offset = model.loadings @ ((1 - model.weights) * model.mean_scores)
    q_offset = 1 + (1 - model.weights) @ model.mean_scores**2
    to_residuals = 2 * model.whitening / model.residual_sd

    graph = GraphBuilder("sensors")
    values = graph.input("values", np.float64, [ROWS, count])
    points = graph.op("MatMul", graph.op("Sub", values, model.mean), model.whitening / model.sd[:, None])
    points = graph.op("Div", points, graph.op("Max", graph.op("ReduceL2", points, each_row), 1.0))
    closeness = graph.op("Gemm", points, 2 * model.basis.T, -(model.basis**2).sum(axis=1))
    kernel = graph.op("Exp", graph.op("Sub", closeness, graph.op("ReduceSumSquare", points, each_row)))
    pull = graph.op("Mul", graph.op("Gemm", kernel, pull_matrix, pull_offset), kernel)
    total_pull = graph.op("MatMul", pull, np.ones((len(model.basis), 1)))
    raised_q = graph.op("Gemm", kernel, -pull_offset[:, None], np.array([q_offset + scorer.q_floor]))
    raised_q = graph.op("Sub", raised_q, total_pull)
    residuals = graph.op("Gemm", pull, -model.basis @ to_residuals, -scorer.usual_residuals)
    residuals = graph.op("Gemm", graph.op("Mul", points, total_pull), to_residuals, residuals)
    relative = graph.op("Div", residuals, graph.op("Sqrt", raised_q))
    levels = graph.op("Div", graph.op("Sub", values, scorer.level_middles), scorer.level_limits)
    levels = graph.op("Min", graph.op("Max", levels, -LARGEST_LEVEL), LARGEST_LEVEL)
    joined = graph.op("Concat", relative, graph.op("Mul", relative, relative), levels, raised_q, axis=1)
    centred = graph.op("Sub", joined, np.r_[scorer.centres, np.zeros(count), scorer.q_floor])
    gains = np.r_[scorer.gains, np.full(count, LEVEL_RATE), 1.0]
    graph.output(graph.op("Mul", centred, gains), np.float64, [ROWS, 3 * count + 1])
    return graph.model()


def _partial_graph(scorer: PartialScorer, channels: int) -> onnx.ModelProto:
    shared, models = scorer.models, scorer.models.models
    variables, basis_rows = len(models) - 1, len(shared.basis)
    graph = GraphBuilder("sensors")
    values = graph.input("values", np.float64, [ROWS, channels])

    # Intervals are linear in the values and their magnitudes, so the model's own code gives both matrices.
    plus, minus = (shared.intervals.features(sign * np.eye(channels)) for sign in (1, -1))
    with_magnitudes = graph.op("Concat", values, graph.op("Abs", values), axis=1)
    features = graph.op("MatMul", with_magnitudes, np.vstack([plus - minus, plus + minus]) / 2)
    points = graph.op("Div", graph.op("Sub", features, shared.mean), shared.sd)

    # From here on, arrays are indexed by model, row and basis row.
    differences = graph.op("Sub", graph.op("Unsqueeze", points, [1]), shared.basis)
    weights = np.tile([model.variable_weights for model in models], 2).T
    exponents = graph.op("MatMul", graph.op("Mul", differences, differences), -weights)
    kernel = graph.op("Exp", graph.op("Transpose", exponents, perm=[2, 0, 1]))
    loadings = np.zeros((len(models), basis_rows, max(model.loadings.shape[1] for model in models)))
    for padded, model in zip(loadings, models, strict=True):
        padded[:, : model.loadings.shape[1]] = model.loadings
    mean_kernels = np.array([model.mean_kernel for model in models])[:, None, :]
    scores = graph.op("Sub", graph.op("MatMul", kernel, loadings), mean_kernels @ loadings)
    explained = graph.op("ReduceSumSquare", scores, [2], keepdims=0)
    centring = graph.op("Mul", graph.op("ReduceMean", kernel, [2], keepdims=0), 2.0)
    q = graph.op("Transpose", graph.op("Sub", graph.op("Sub", 1 + mean_kernels.mean(axis=2), centring), explained))

    partial_q, full_q = graph.op_with_outputs(2, "Split", q, [variables, 1], axis=1)
    signatures = graph.cast(graph.op("Greater", partial_q, scorer.limits[:-1]), np.float64)
    incidence = incidence_matrix(variables)
    distances = graph.op("Gemm", signatures, 1 - 2 * incidence, incidence.sum(axis=0))
    graph.output(graph.op("Concat", signatures, distances, full_q, axis=1), np.float64, [ROWS, 2 * variables + 1])
    return graph.model()


def _relations_graph(mixture: Mixture) -> onnx.ModelProto:
    axes, (states, count) = mixture.axes, mixture.centres.shape
    graph = GraphBuilder(RELATIONS_GRAPH)
    samples = graph.input("samples", np.float64, [ROWS, count])
    # onnxruntime has Asinh and Sinh only in float32.
    scaled = graph.op("Div", graph.op("Sub", samples, axes.origin), axes.width)
    root = graph.op("Sqrt", graph.op("Add", graph.op("Mul", scaled, scaled), 1.0))
    asinh = graph.op("Mul", graph.op("Sign", scaled), graph.op("Log", graph.op("Add", graph.op("Abs", scaled), root)))
    points = graph.op("Div", graph.op("Sub", asinh, axes.mean), axes.sd)

    # Arrays are indexed by state, row and the sensor left out. The last index leaves none out: it is the whole density.
    by_state, by_sensor = [0], [2]
    diagonals = np.diagonal(mixture.precisions, axis1=1, axis2=2)[:, None]
    offsets = graph.op("Sub", points, mixture.centres[:, None])
    pulls = graph.op("MatMul", offsets, mixture.precisions)
    residuals = graph.op("Div", pulls, diagonals)
    distances = graph.op("ReduceSum", graph.op("Mul", pulls, offsets), by_sensor)
    without = graph.op("Max", graph.op("Sub", distances, graph.op("Mul", pulls, residuals)), 0.0)
    tails = graph.op("Log", graph.op("Add", graph.op("Concat", without, distances, axis=2), TAIL_FREEDOM))
    powers = (TAIL_FREEDOM + np.append(np.full(count, count - 1), count)) / 2
    log_weights = mixture.log_weights[:, None, None] - np.log(np.dstack([diagonals, np.ones(states)[:, None]])) / 2
    logs = graph.op("Sub", log_weights + powers * np.log(TAIL_FREEDOM) - mixture.floors, graph.op("Mul", tails, powers))
    highest = graph.op("ReduceMax", logs, by_state, keepdims=0)
    weights = graph.op("Exp", graph.op("Sub", logs, highest))
    totals = graph.op("ReduceSum", weights, by_state, keepdims=0)
    likelihoods = graph.op("Add", highest, graph.op("Log", totals))
    shares = graph.op("Gather", graph.op("Div", weights, totals), np.arange(count), axis=2)
    residuals = graph.op("ReduceSum", graph.op("Mul", shares, residuals), by_state, keepdims=0)

    low, high = mixture.bounds
    expected = graph.op("Min", graph.op("Max", graph.op("Sub", points, residuals), low), high)
    grown = graph.op("Exp", graph.op("Add", graph.op("Mul", expected, axes.sd), axes.mean))
    scaled_sinh = graph.op("Mul", graph.op("Sub", grown, graph.op("Div", 1.0, grown)), axes.width / 2)
    beyond = graph.op("Or", graph.op("Less", points, low), graph.op("Greater", points, high))
    outside = graph.op("ReduceSum", graph.cast(beyond, np.float64), [1])
    outputs = (
        graph.op("Gemm", residuals, mixture.to_errors, -mixture.usual_residuals @ mixture.to_errors),
        graph.op("MatMul", points, mixture.whitening),
        graph.op("Add", scaled_sinh, axes.origin),
        outside,
        graph.op("Gather", likelihoods, [count], axis=1),
        graph.op("Min", graph.op("ReduceMax", likelihoods, [1]), graph.op("Sub", 1.0, outside)),
    )
    graph.output(graph.op("Concat", *outputs, axis=1), np.float64, [ROWS, 3 * count + 3])
    return graph.model()

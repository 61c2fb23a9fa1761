"""Each measure, as a Markdown table. Contenders take turns, so that they meet the same machine."""

import pickle
import shutil
import statistics
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import onnxruntime

from edge.scoring.runtime import Graph
from firmware_bridge.frames import Channel
from tests.benchmarks.markdown import markdown_table
from tests.benchmarks.speed.contenders import ENVIRONMENT, NO_JOURNAL, OURS, PEER, OnALine, floor, score_file
from tests.benchmarks.speed.models import training_logs
from tests.benchmarks.speed.profile import profile
from tests.support import json_lines, roadwatch
from training.table import read_table

CONTENDERS = ("roadwatch", "careful", "usual")
ROUNDS = 3
_FRAMES = 30_000
_USUAL_FRAMES = 400  # It is so slow that more would only take time.
_QUIET_FRAMES = 25
_PACED_RATES_HZ, _PACED_S = (10, 100), 8
_LATENCY_FRAMES = 200
_VEHICLES, _LOGS_A_VEHICLE, _FRAMES_A_VEHICLE = 10, 30, 60_000


def _beside(ours, theirs, spec=",.0f"):
    return f"{theirs:{spec}} ({theirs / ours:.{1 if theirs / ours > 3.5 else 2}f}x)"


def agreement(folder, streams, _data):
    """The peers are worth timing only if they decide as we do."""
    rows = []
    for stream in streams[::2]:
        path = folder / "agreement.log"
        path.write_bytes(stream.preamble + b"".join(stream.frames[:1000]))
        field = "foe_level" if stream.monitor == "methane" else "fault"
        outputs = [roadwatch("score", path, "--bundle", folder / "all.bundle").stdout]
        for peer in CONTENDERS[1:]:
            outputs.append(
                subprocess.check_output([*PEER, peer, folder, stream.monitor, "text", path], env=ENVIRONMENT)
            )
        ours, *theirs = ([r[stream.monitor][field] for r in json_lines(out) if r["type"] == "frame"] for out in outputs)
        rows.append([f"{stream.monitor} `{field}`", *(f"{np.mean(np.equal(ours, other)):.1%}" for other in theirs)])
    return markdown_table(["Decisions equal to ours, of 1,000", *CONTENDERS[1:]], rows)


def cpu(folder, streams, _data):
    """CPU a frame, and from the same runs, memory and the time to start."""
    cpu_rows = []
    quiet_peaks, peaks, starts = ({name: [] for name in (*CONTENDERS, "floor")} for _ in range(3))
    for stream in streams:
        micros = {name: [] for name in CONTENDERS}
        without_journal = statistics.median(_cpu_us(NO_JOURNAL, folder, stream) for _ in range(ROUNDS))
        for name in CONTENDERS[:2] * ROUNDS + CONTENDERS[2:]:
            with OnALine(name, folder, stream) as contender:
                for _ in range(_QUIET_FRAMES):
                    contender.latency_s()
                    time.sleep(0.04)
                quiet_peaks[name].append(contender.peak_mib())
                micros[name].append(1e6 * contender.cpu_s_a_frame(_USUAL_FRAMES if name == "usual" else _FRAMES))
                peaks[name].append(contender.peak_mib())
                starts[name].append(contender.start_s)
            start_s, peak = floor()
            starts["floor"].append(start_s)
            peaks["floor"].append(peak)
            quiet_peaks["floor"].append(peak)
        ours, *theirs = map(statistics.median, micros.values())
        cells = [_beside(ours, other, ",.1f") for other in theirs]
        cpu_rows.append([stream, f"{ours:.1f}", *cells, f"{without_journal:.1f}"])
    beside_floor = {
        "Peak resident MiB, quiet line": {name: max(quiet_peaks[name]) for name in peaks},
        "Peak resident MiB, saturated line": {name: max(peaks[name]) for name in peaks},
        "Start to first record, ms": {name: 1e3 * statistics.median(starts[name]) for name in starts},
    }
    rows = [
        [label, *(f"{figures[name]:,.0f} ({figures[name] / figures['floor']:.2f}x)" for name in figures)]
        for label, figures in beside_floor.items()
    ]
    cpu_table = markdown_table(["CPU a frame, saturated line, µs", *CONTENDERS, NO_JOURNAL], cpu_rows)
    return f"{cpu_table}\n\n{markdown_table(['Beside the floor', *peaks], rows)}"


def _cpu_us(name, folder, stream):
    with OnALine(name, folder, stream) as contender:
        return 1e6 * contender.cpu_s_a_frame(_FRAMES)


def paced(folder, streams, _data):
    """CPU at the rates that vehicles give, with frames sent by the clock."""
    rows = []
    for stream in streams:
        row = [stream]
        for rate_hz in _PACED_RATES_HZ:
            with ExitStack() as running:
                contenders = [running.enter_context(OnALine(name, folder, stream)) for name in CONTENDERS[:2]]
                _send_paced(contenders, rate_hz, 2)
                before_s = [each.cpu_s() for each in contenders]
                _send_paced(contenders, rate_hz, _PACED_S)
                ours, theirs = (100 * (c.cpu_s() - s) / _PACED_S for c, s in zip(contenders, before_s, strict=True))
            row += f"{ours:.2f}", _beside(ours, theirs, ".2f")
        rows.append(row)
    headings = [heading for rate_hz in _PACED_RATES_HZ for heading in (f"roadwatch, {rate_hz} Hz", "careful")]
    return markdown_table(["CPU, % of a core", *headings], rows)


def _send_paced(contenders, rate_hz, seconds):
    start_s = time.monotonic()
    for turn, contender in enumerate(contenders * rate_hz * seconds):
        time.sleep(max(start_s + turn / rate_hz / len(contenders) - time.monotonic(), 0))
        contender.send()


def latency(folder, streams, _data):
    """At 10 Hz. A faster line adds the rest between reads."""
    rows = []
    for stream in streams:
        with ExitStack() as running:
            contenders = [running.enter_context(OnALine(name, folder, stream)) for name in CONTENDERS]
            latencies_s = [[] for _ in contenders]
            for contender, measured_s in list(zip(contenders, latencies_s, strict=True)) * _LATENCY_FRAMES:
                measured_s.append(contender.latency_s())
                time.sleep(0.1 / len(contenders))
        ours, *theirs = (1e6 * np.percentile(measured_s, [50, 99]) for measured_s in latencies_s)
        cells = [" / ".join(map(_beside, ours, other)) for other in theirs]
        rows.append([stream, f"{ours[0]:,.0f} / {ours[1]:,.0f}", *cells])
    return markdown_table(["Last byte to record, µs: median / 99th percentile", *CONTENDERS], rows)


def trees(folder, _streams, data):
    import tl2cgen
    import treelite

    booster = pickle.loads((folder / "estimators.pickle").read_bytes())["aps"].booster_
    columns = pickle.loads((folder / "settings.pickle").read_bytes())["aps"]["columns"]
    values = read_table([data / "aps/train.csv"], channels=list(map(Channel, columns))).values[:2000, None]
    tl2cgen.export_lib(treelite.frontend.from_lightgbm(booster), "gcc", folder / "aps.so", options=["-O3"])
    compiled = tl2cgen.Predictor(folder / "aps.so", nthread=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    stock = onnxruntime.InferenceSession(folder / "aps.onnx", options)
    calls = {
        "roadwatch": (Graph((folder / "aps/flag.onnx").read_bytes()).run, values),
        "stock onnxruntime": (lambda row: stock.run(["probabilities"], {"x": row}), values.astype(np.float32)),
        "LightGBM": (lambda row: booster.predict(row, num_threads=1), values),
        "tl2cgen": (lambda row: compiled.predict(tl2cgen.DMatrix(row)), values),
    }
    micros = {name: [] for name in calls}
    for name, (call, rows) in list(calls.items()) * 7:
        started_s = time.process_time()
        for row in rows:
            call(row)
        micros[name].append(1e6 * (time.process_time() - started_s) / len(rows))
    ours, *theirs = map(statistics.median, micros.values())
    return markdown_table(
        ["", *calls], [["One APS row, µs", f"{ours:.1f}", *(_beside(ours, t, ".1f") for t in theirs)]]
    )


def score(folder, streams, _data):
    rows, path = [], folder / "large.log"
    for stream in streams[::2]:
        ours = [OURS, "score", path, "--bundle", folder / "all.bundle"]
        row = [stream.monitor]
        for copies in (1, 10):
            path.write_bytes(stream.preamble + b"".join(stream.frames) * copies)
            frames = copies * len(stream.frames)
            seconds, peak = sorted(score_file(ours) for _ in range(ROUNDS))[ROUNDS // 2]
            row.append(f"{frames:,} frames at {frames / seconds:,.0f} a second, {peak:.1f} MiB")
        careful_s, _ = score_file([*PEER, "careful", folder, stream.monitor, "text", path])
        rows.append([*row, f"{frames / careful_s:,.0f} a second ({careful_s / seconds:.2f}x the time)"])
    path.unlink()
    return markdown_table(["`score`, with start-up", "roadwatch", "Ten times the input", "careful, on that"], rows)


def many_logs(folder, streams, _data):
    """Ten vehicles drive the same public logs, in 30 files each. The careful script reads all as one file."""
    rows, logs = [], folder / "many"
    for stream in streams[::2]:
        logs.mkdir()
        each = min(len(stream.frames), _FRAMES_A_VEHICLE) // _LOGS_A_VEHICLE
        for vehicle, number in np.ndindex(_VEHICLES, _LOGS_A_VEHICLE):
            own = stream.frames[number * each : (number + 1) * each]
            (logs / f"{vehicle}-{number:02}.log").write_bytes(stream.preamble + b"".join(own))
        frames = stream.frames[: each * _LOGS_A_VEHICLE] * _VEHICLES
        (whole := folder / "large.log").write_bytes(stream.preamble + b"".join(frames))
        careful_s = score_file([*PEER, "careful", folder, stream.monitor, "text", whole])[0]
        bundle = folder / "all.bundle"
        commands = {
            "score": ["score", logs, "--bundle", bundle],
            "convert": ["convert", logs, "-o", folder / "out.csv"],
            "compare": ["compare", bundle, bundle, logs],
        } | ({"map": ["map", logs, "-o", folder / "out.html"]} if stream.monitor == "methane" else {})
        for name, command in commands.items():
            one_s, two_s = (score_file([OURS, *command, "--jobs", str(jobs)])[0] for jobs in (1, 2))
            cells = f"{two_s:.1f}", _beside(two_s, one_s, ".1f"), _beside(two_s, careful_s, ".1f") * (name == "score")
            rows.append([f"`{name}`, {stream.monitor}, {len(frames):,} rows", *cells])
        shutil.rmtree(logs)
    return markdown_table([f"{_VEHICLES * _LOGS_A_VEHICLE} logs, s", "Two processors", "One", "careful"], rows)


def training(folder, _streams, data):
    sets = [
        *training_logs(data).items(),
        *(("sensors", data / name / "train.csv") for name in ("air_quality", "tennessee_eastman")),
    ]
    rows = []
    for kind, log in sets:
        name = log.name if log.is_dir() else log.parent.name
        once_s, ten_times_s = (_train_and_export_s(kind, [log] * copies, folder) for copies in (1, 10))
        rows.append([name, f"{once_s:.1f}", _beside(once_s, ten_times_s, ".1f")])
    return markdown_table(["`train` and `export`, s", "The set", "Ten times the rows"], rows)


def _train_and_export_s(kind, logs, folder):
    started_s = time.perf_counter()
    roadwatch("train", kind, *logs, "-o", folder / "timed")
    roadwatch("export", folder / "timed", "-o", folder / "timed.bundle")
    seconds = time.perf_counter() - started_s
    shutil.rmtree(folder / "timed")
    return seconds


MEASURES = {
    measure.__name__: measure
    for measure in (agreement, paced, cpu, profile, latency, trees, score, many_logs, training)
}

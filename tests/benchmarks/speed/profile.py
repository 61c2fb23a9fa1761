"""Where an APS frame's CPU goes before the journal and standard output add theirs."""

import os
import threading
import time
import tty

from edge.bundle.loaded import load_bundle
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import encode_lines
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.limits import READ_BYTES
from tests.benchmarks.markdown import markdown_table

_PARTS = (
    "Reading the terminal, with nothing else to do",
    "Cutting and checking frames",
    "Reading numbers",
    "Flag graph",
    "Drivers graph",
    "Rules, events and JSON",
)
_ROUNDS = 5


def profile(folder, streams, _data):
    streams = [stream for stream in streams if stream.monitor == "aps"]
    columns = [min((_parts_us(folder, stream) for _ in range(_ROUNDS)), key=sum) for stream in streams]
    rows = [[part, *(f"{column[index]:.1f}" for column in columns)] for index, part in enumerate(_PARTS)]
    rows.append(["Sum", *(f"{sum(column):.1f}" for column in columns)])
    return markdown_table(["An APS frame, µs", *(stream.encoding for stream in streams)], rows)


def _parts_us(folder, stream):
    spent_s = dict.fromkeys(("feed", "read", "flag", "drivers", "score"), 0)

    def timed(part, function):
        def call(*arguments):
            started_s = time.perf_counter()
            result = function(*arguments)
            spent_s[part] += time.perf_counter() - started_s
            return result

        return call

    class TimedCells:
        def __init__(self, cells):
            self._cells, self.numbers = cells, timed("read", cells.numbers)

        def __getitem__(self, rows):
            return TimedCells(self._cells[rows])

    bundle = load_bundle(folder / "all.bundle")
    for name, graph in next(model.graphs for model in bundle.models if model.spec.name == "aps").items():
        graph.run = timed(name, graph.run)
    pipeline, feed = Pipeline(bundle), timed("feed", make_decoder(stream.line_format).feed)
    data = stream.preamble + b"".join(stream.frames)
    started_s = time.perf_counter()
    for start in range(0, len(data), READ_BYTES):
        for block in feed(data[start : start + READ_BYTES]):
            block.cells = TimedCells(block.cells)
            encode_lines(pipeline.score("aps", block).records())
    spent_s["score"] = time.perf_counter() - started_s - sum(spent_s.values())
    return [1e6 * seconds / len(stream.frames) for seconds in (_terminal_s(data), *spent_s.values())]


def _terminal_s(data):
    line, far_end = os.openpty()
    tty.setraw(far_end)
    with os.fdopen(line, "wb") as sender, os.fdopen(far_end, "rb") as reader:
        writer = threading.Thread(target=lambda: (sender.write(data), sender.flush()))
        writer.start()
        started_s = time.thread_time()
        reader.read(len(data))
        spent_s = time.thread_time() - started_s
        writer.join()
    return spent_s

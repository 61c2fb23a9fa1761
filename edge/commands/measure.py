"""`roadwatch measure`: a bundle's latency and memory on this machine."""

import platform
import statistics
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click

from edge.bundle.budget import bundle_allowance_mib
from edge.bundle.loaded import load_bundle
from edge.bundle.measure import measure_bundle_mib, trial_block
from edge.commands.options import memory_budget_option
from edge.recordings.output import printable
from edge.scoring.monitor import Bundle, ModelSpec
from edge.scoring.pipeline import MAX_BLOCK_ROWS, BindingError, Pipeline
from edge.scoring.records import encode_lines
from edge.scoring.runtime import RUNTIME_VERSION
from edge.system.memory import peak_resident_mib
from firmware_bridge.flags import PATH
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.formats.text.planner import SAMPLE_ROWS
from firmware_bridge.frames import Channel, Layout
from firmware_bridge.logs import Log

_FRAMES = 2048
_PACED_FRAMES = 300
_PACED_PERIOD_S = 0.01  # A slow source lets the caches go cold, which a tight loop would hide.


@click.command()
@click.argument("bundle_path", metavar="BUNDLE", type=PATH)
@click.argument("logs", metavar="[LOG]...", nargs=-1, type=PATH)
@memory_budget_option
def measure(bundle_path: Path, logs: tuple[Path, ...], memory_budget_mib: float) -> None:
    """Measure a bundle's latency and memory on this machine.

    It times the way from a frame's bytes to its JSON record: on the first frames of each LOG, or with no log,
    on made-up frames for each model.

    \b
    Example:
      roadwatch measure fleet.bundle drive.csv
    """
    bundle_mib, bundle = measure_bundle_mib(bundle_path), load_bundle(bundle_path)
    click.echo(f"{platform.machine()}, Python {platform.python_version()}, onnxruntime {RUNTIME_VERSION}")
    click.echo(f"{'Frames':<30}{'median at 100 Hz':>18}{'99th percentile':>18}{'frames a second':>18}")
    streams = {path.name: _logged(path) for path in logs} or {m.spec.name: _made_up(m.spec) for m in bundle.models}
    for name, (layout, frames) in streams.items():
        paced_s = list(_timings_s(bundle, name, layout, frames[:_PACED_FRAMES], _PACED_PERIOD_S))
        blocks = [b"".join(frames[row : row + MAX_BLOCK_ROWS]) for row in range(0, len(frames), MAX_BLOCK_ROWS)]
        frames_a_second = len(frames) / sum(_timings_s(bundle, name, layout, blocks, 0))
        median_us, worst_us = 1e6 * statistics.median(paced_s), 1e6 * sorted(paced_s)[len(paced_s) * 99 // 100]
        click.echo(f"{printable(name)[:29]:<30}{median_us:>15,.0f} µs{worst_us:>15,.0f} µs{frames_a_second:>18,.0f}")
    allowance_mib = bundle_allowance_mib(memory_budget_mib)
    click.echo(
        f"The bundle adds {bundle_mib:.1f} MiB, which {'fits' if bundle_mib <= allowance_mib else 'does NOT fit'} the "
        f"{allowance_mib:.1f} MiB that the budget leaves it. This process peaked at {peak_resident_mib():.0f} MiB."
    )


def _logged(path: Path) -> tuple[Layout, list[bytes]]:
    layout = Log(path).layout()
    delimiter = make_decoder(layout.format).delimiter
    return layout, [raw + delimiter for raw in islice((raw for block in Log(path) for raw in block.raw), _FRAMES)]


def _made_up(spec: ModelSpec) -> tuple[Layout, list[bytes]]:
    def heading(channel: Channel) -> str:
        return '"{}"'.format(f"{channel.name} ({channel.unit})".replace('"', '""'))

    rows = trial_block(spec, _FRAMES).cells.numbers(tuple(range(len(spec.channels))))
    header = ",".join(["time", *map(heading, spec.channels)]) + "\n"
    lines = [",".join(f"{value:.6g}" for value in (second, *row)) + "\n" for second, row in enumerate(rows)]
    return Layout("csv", spec.channels, header.encode()), [line.encode() for line in lines]


def _timings_s(bundle: Bundle, source: str, layout: Layout, pieces: list[bytes], pause_s: float) -> Iterator[float]:
    """Yield how long each piece of the stream takes, once its first frame has bound the monitors."""
    decoder, pipeline = make_decoder(layout.format), Pipeline(bundle)
    for block in decoder.feed(layout.preamble + pieces[0]) + decoder.flush():
        if not pipeline.score(source, block).verdicts:
            raise BindingError(pipeline.explain_unread(source))
        while block.plan and decoder.counts.frames < SAMPLE_ROWS:  # A plan is inferred once, so that is not timed.
            decoder.feed(b"".join(pieces))
    for piece in pieces:
        time.sleep(pause_s)
        started_s = time.perf_counter()
        for block in decoder.feed(piece) + decoder.flush():
            encode_lines(pipeline.score(source, block).records())
        yield time.perf_counter() - started_s

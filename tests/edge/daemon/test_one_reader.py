"""The same bytes give the same records from a file, a port and a journal, in every format and wherever they are cut."""

import json
import tempfile
from pathlib import Path

import pynmea2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.daemon.config import source_settings
from edge.daemon.source import Source
from edge.journal.batches import SourceSetup
from edge.journal.writer import Journal
from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.reader import open_recordings
from edge.recordings.recording import LogOptions
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import encode_lines
from firmware_bridge.emulator.truck import Truck, parked
from firmware_bridge.formats.registry import FORMATS
from firmware_bridge.formats.wire.encoder import WireEncoder
from firmware_bridge.formats.wire.schema import Field
from firmware_bridge.logs import Log
from tests.edge.daemon.test_mixed_troubles import Wire
from tests.firmware_bridge.formats.test_text import cut_at, frames_of
from tests.support import json_lines

START_S = 1_700_000_000
CLOCKS = {
    "epoch": lambda row: f"{START_S + row / 2}",
    "epoch milliseconds": lambda row: f"{1000 * START_S + 500 * row}",
    "ISO": lambda row: f"2024-03-14T12:{row // 60:02}:{row % 60:02}",
    "day first": lambda row: f"14/03/2024T12:{row // 60:02}:{row % 60:02}",
    "seconds since midnight": lambda row: f"{36000.000123 + row / 40:.6f}",
    "millis()": lambda row: f"{1013 + 100 * row + row % 2}",
    "spreadsheet days": lambda row: f"{45365.500012 + row / 86_400:.8f}",
}
CO2_CELLS = st.sampled_from(["410.5", "415.25", "409", "9999", "-999", "NaN"])
CH4_CELLS = st.sampled_from(["1.95", "1.97", "1.96", "2.55", "6.5"])


@st.composite
def readings(draw):
    clock = CLOCKS[draw(st.sampled_from(list(CLOCKS)))]
    cells = [("1.95", "412.5"), *draw(st.lists(st.tuples(CH4_CELLS, CO2_CELLS), min_size=8, max_size=90))]
    return [{"time": clock(row), "CH4": ch4, "CO2": co2} for row, (ch4, co2) in enumerate(cells)]


def table(rows, separator=",", above="", names=str):
    lines = [separator.join(map(names, rows[0])), *(separator.join(row.values()) for row in rows)]
    return (above + "".join(f"{line}\r\n" for line in lines)).encode()


def taking_turns(rows):
    return table([row | {("CO2", "CH4")[number % 2]: ""} for number, row in enumerate(rows)])


def one_reading_a_row(rows):
    return table([{"time": row["time"], "signal": gas, "value": row[gas]} for row in rows for gas in ("CH4", "CO2")])


def packets(rows):
    encoder = WireEncoder([Field("CH4", "ppm"), Field("CO2")])
    return b"".join(encoder.encode([float(row["CH4"]), 410], START_S + at) for at, row in enumerate(rows))


def sentences(rows):
    fields = ("A", "4136.03", "N", "09336.54", "W", "10", "90", "140324", "", "")
    return "".join(
        f"{pynmea2.RMC('GP', 'RMC', (f'12{at // 60:02}{at % 60:02}', *fields))}\r\n" for at in range(len(rows))
    ).encode()


WRITERS = [
    ("csv", table),
    ("csv", lambda rows: table(rows, ";").replace(b".", b",")),
    ("csv", lambda rows: table(rows, "\t", above="Logger 7 is ready\nserial\tyear\n12\t2019\n")),
    ("csv", lambda rows: table([row | {"CH4": f"{float(row['CH4']) / 1e4:.6f}%"} for row in rows])),
    ("csv", taking_turns),
    ("csv", one_reading_a_row),
    ("picarro", lambda rows: table(rows, "   ")),
    ("lgr", lambda rows: table(rows, ", ", names=lambda name: name if name == "time" else f"[{name}]_ppm")),
    ("json", lambda rows: "".join(f"{json.dumps(row)}\n" for row in rows).encode()),
    ("pairs", lambda rows: "".join(",".join(map("=".join, row.items())) + "\n" for row in rows).encode()),
    ("binary", packets),
    ("nmea", sentences),
    ("candump", lambda rows: b"".join(Truck(60).frames(parked(len(rows)))) + b";\n"),
]


def outcome(blocks):
    """Every cell as it was read, and the records that the monitors make of them."""
    pipeline = Pipeline(NO_BUNDLE)
    records = [record for block in blocks for record in pipeline.score("van", block).records()]
    return frames_of(blocks), json_lines(encode_lines([*records, *pipeline.close()]))


def through_a_daemons_source(pieces, line_format, journal_path):
    """The journal gets a batch for every few reads. The bytes come as fast as the line carries them."""
    config, pipeline, blocks = source_settings({"port": "wire", "format": line_format}), Pipeline(NO_BUNDLE), []
    source = Source("van", config, pipeline.states_of("van"), 0.0)
    source.port, journal = Wire(), Journal(journal_path, 16, "run", {"van": SourceSetup(config.facts)}, lambda: None)
    for piece in [*pieces, None]:
        Wire.waiting = piece
        for block in source.release(1.0) if piece is None else source.read(1.0):
            journal.add_frames(block, pipeline.score("van", block))
            blocks.append(block)
        journal.tick(dict)
    journal.close()
    return blocks


def test_every_format_that_speaks_unasked_is_covered():
    assert {name for name, _ in WRITERS} == FORMATS.keys() - {"elm327"}


@pytest.mark.parametrize(("line_format", "write"), WRITERS)
@settings(max_examples=25)
@given(readings(), st.lists(st.integers(0, 10_000), max_size=40) | st.just(range(400)))
def test_a_file_a_port_and_its_journal_agree(line_format, write, rows, cuts):
    data = b"\nready\n" * (line_format == "pairs") + write(rows)  # A port's first line may have lost its start.
    with tempfile.TemporaryDirectory() as folder:
        log, journal = Path(folder, "log"), Path(folder, "journal.sqlite")
        log.write_bytes(data)
        expected = outcome(list(Log(log)))
        assert len(expected[0]) >= len(rows)
        assert outcome(through_a_daemons_source(cut_at(data, cuts), line_format, journal)) == expected
        stored = [each.block for run in open_recordings([journal], LogOptions()) for each in run.deliveries]
        assert outcome(stored) == expected

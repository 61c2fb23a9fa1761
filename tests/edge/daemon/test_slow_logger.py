"""A serial line hands a row over in pieces, and a slow logger's first piece comes long after its last row."""

from edge.daemon.config import SourceSettings
from edge.daemon.source import Source
from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from firmware_bridge.transports.transport import Address
from tests.edge.daemon.test_mixed_troubles import Wire


def times_of_blindness(cells):
    pipeline, settings = Pipeline(NO_BUNDLE), SourceSettings(port=Address("wire://"), format="csv", stale_after_s=200)
    source, found = Source("van", settings, pipeline.states_of("van"), 0.0), []
    source.port = Wire()
    pieces = [(0, "time,CH4 (ppm)\n")]
    for minute, cell in enumerate(cells, start=1):
        pieces += (60 * minute, f"{60 * minute},"), (60 * minute + 0.01, f"{cell}\n")
    for now_s, text in pieces:
        Wire.waiting = text.encode()
        for block in source.read(now_s) + source.release(now_s):
            source.verdicts = pipeline.score("van", block).verdicts
            source.outages.see(source.verdicts, True, now_s)
        found += [round(now_s)] * len(source.check_for_blindness(now_s))
    return found


def test_neither_the_wait_for_its_first_row_nor_one_empty_cell_is_blindness():
    assert times_of_blindness([1.9, 1.9, "", 1.9]) == []


def test_empty_cells_that_last_are():
    assert times_of_blindness([1.9, 1.9, "", "", ""]) == [240]

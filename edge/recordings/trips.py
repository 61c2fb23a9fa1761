"""Each trip's air counters as a table, for a fleet to label and `train aps` to learn from."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from edge.monitors.air.monitor import AirSpec
from edge.monitors.air.records import TripEnded
from edge.monitors.air.trips import COUNTERS, SHORTEST_S
from edge.recordings.output import printable
from edge.recordings.recording import LogOptions
from edge.recordings.replay import replay
from edge.recordings.table_files import Cells, TableFile, TablePart
from edge.scoring.monitor import Bundle, LoadedModel
from firmware_bridge.errors import RoadwatchError

_AIR_ONLY = Bundle(None, (LoadedModel(AirSpec(), {}),))


def write_trips(paths: Sequence[Path], options: LogOptions, table: TableFile | None) -> list[str]:
    """Each path is one truck, and names it. Returns a line about each. Raises RoadwatchError and OSError."""
    rows, account = [], []
    for path in paths:
        truck = path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
        records = chain.from_iterable(replay(_AIR_ONLY, [path], options))
        trips = [record for record in records if isinstance(record, TripEnded)]
        rows += [[trip.time, truck, *map(trip.counters.get, COUNTERS)] for trip in trips]
        account.append(printable(f"{truck}: {len(trips):,} trip{'s' * (len(trips) != 1)}"))
    if not rows:
        raise RoadwatchError(
            f"The logs hold no trip, which is {SHORTEST_S / 60:g} minutes of running with air pressures."
        )
    if table:
        columns = map(Cells.of, zip(*rows, strict=True))
        table.write([TablePart(len(rows), dict(zip(("time", "truck", *COUNTERS), columns, strict=True)))])
    return account

"""An earlier leak list: reading it, and what has become of each leak since."""

import codecs
import csv
import io
import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

import msgspec
import numpy as np
from scipy.spatial import KDTree

from edge.monitors.methane.level import LevelRule
from export.survey.detection import chance_of_seeing
from export.survey.leaks import SAME_LEAK_M
from export.survey.passes import Pass, distinct, passes_at
from export.survey.route import in_space_m, lengths
from export.survey.rows import LeakRow
from export.survey.trace import Trace
from export.times import calendar_text
from firmware_bridge.channels import name_key
from firmware_bridge.errors import RoadwatchError

_FIELDS = {name_key(field.name): field for field in msgspec.structs.fields(LeakRow) if field.name != "own_columns"}
_FIELDS |= {"latitude": _FIELDS["lat"], "longitude": _FIELDS["lon"]}
_RESERVED = ("kind", "fid", "geom")  # GeoJSON and GeoPackage have columns of these names.
_SIZE_FIELDS = [field.name for field in _FIELDS.values() if field.name.startswith("size") or "emission" in field.name]
_SEPARATORS = ",;\t|"
_MAX_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


def read_previous(path: Path) -> list[LeakRow]:
    """Read a list that `map` wrote, and that a spreadsheet may have saved. Raises RoadwatchError and OSError."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise RoadwatchError(f"{path} is over {_MAX_BYTES // 2**20} MiB, which is too large for a leak list.")
    text = _decoded(data)
    for separator in _SEPARATORS:
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for headings in lines:
                if _is_leak_header(list(map(name_key, headings))):
                    names = _column_names(headings)
                    rows = (_row(names, cells, f"{path}, line {lines.line_num}") for cells in lines)
                    return [row for row in rows if row]
    raise RoadwatchError(
        f"{path} is no leak list: it needs the columns lat, lon, and id or rank. "
        "Give --previous a file that `roadwatch map -o LEAKS.csv` wrote, saved as CSV."
    )


def _is_leak_header(keys: Sequence[str]) -> bool:
    names = {_FIELDS[key].name for key in keys if key in _FIELDS}
    return {"lat", "lon"} <= names and bool(names & {"id", "rank"})


def _decoded(data: bytes) -> str:
    """Excel saves UTF-16 with a mark, and plain CSV in Windows' own encoding."""
    with suppress(UnicodeError):
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    return data.decode("cp1252", "replace")


def _column_names(headings: Sequence[str]) -> list[str]:
    """Our own columns get their usual names. A heading that comes again is numbered, so that its cells are kept."""
    names: dict[str, str] = {}
    for number, heading in enumerate(headings, 1):
        name = field.name if (field := _FIELDS.get(name_key(heading))) else _text(heading)
        if name.casefold() in names or name.casefold() in _RESERVED:
            name = f"{_text(heading)} {number}" if name else ""
        names[name.casefold() or f"\0{number}"] = name
    return list(names.values())


def _text(cell: str) -> str:
    """Take off the apostrophe that kept a spreadsheet from running the text as a formula."""
    return re.sub(r"^'(?=[-=+@])", "", cell.strip())


def _row(names: Sequence[str], cells: Sequence[str], where: str) -> LeakRow | None:
    """Parse one line of the list. A line with no position gives None."""
    columns = enumerate(zip_longest(names, map(_text, cells), fillvalue=""), 1)
    named = {name or f"column {number}": text for number, (name, text) in columns if name or text}
    texts = {name: text for name, text in named.items() if name_key(name) in _FIELDS and text}
    if "lat" not in texts and "lon" not in texts:
        return None
    values = {name: value for name, text in texts.items() if (value := _value(name, text)) is not None}
    with suppress(msgspec.ValidationError):
        row = msgspec.convert(values, LeakRow)
        row.own_columns = {name: text for name, text in named.items() if name_key(name) not in _FIELDS}
        if abs(row.lat) <= 90 and abs(row.lon) <= 180:
            for name in texts.keys() - values.keys():
                log.warning(f"{where}: {texts[name]!r} cannot be read as its {name}, and is left out.")
            return row
    raise RoadwatchError(f"{where}: {texts.get('lat', '')!r}, {texts.get('lon', '')!r} is no position in degrees.")


def _value(name: str, text: str) -> object:
    for spelling in (text, text.lower().replace(",", ".")):
        with suppress(msgspec.ValidationError):
            value = msgspec.convert(spelling, _FIELDS[name_key(name)].type, strict=False)
            return None if isinstance(value, float) and not math.isfinite(value) else value
    return None


def follow_up(rows: Sequence[LeakRow], previous: Sequence[LeakRow], traces: Sequence[Trace]) -> list[LeakRow]:
    """Give this survey's rows their status and their past. Returns the earlier leaks that have no plume now."""
    for row in rows:
        row.status = "new"
    matched = set()
    for now, then in _nearest_first(rows, previous):
        if rows[now].status == "new" and then not in matched:
            matched.add(then)
            _carry_on(rows[now], previous[then])
    left = [row for index, row in enumerate(previous) if index not in matched]
    readings = passes_at(traces, np.array([(row.lat, row.lon) for row in left]), {})
    # The chance of detection was measured at the usual threshold, and a higher one would miss more.
    states_chance = all(trace.rule.medium_ratio <= LevelRule().medium_ratio for trace in traces)
    return [_without_plumes(row, distinct(passes), states_chance) for row, passes in zip(left, readings, strict=True)]


def note_history(row: LeakRow, time_utc: str | None, what: str) -> None:
    """Mapping the same logs again adds nothing."""
    if (entry := f"{(time_utc or '')[:10]} {what}".strip()) not in row.history.split("; "):
        row.history = "; ".join(filter(None, (row.history, entry)))


def _carry_on(row: LeakRow, earlier: LeakRow) -> None:
    """Gas at a stop may be the van's own exhaust, so it neither confirms the leak nor gives it a new size."""
    row.status = "still there" if row.passes else "unclear"
    row.first_seen_utc = earlier.first_seen_utc or row.first_seen_utc
    row.id, row.street, row.history, row.own_columns = earlier.id, earlier.street, _past(earlier), earlier.own_columns
    for name in () if row.passes else _SIZE_FIELDS:
        setattr(row, name, getattr(earlier, name))


def _past(row: LeakRow) -> str:
    """A list from before there was a history still says when each leak was last seen."""
    return row.history or (f"{row.last_seen_utc[:10]} seen" if row.last_seen_utc else "")


def _nearest_first(rows: Sequence[LeakRow], previous: Sequence[LeakRow]) -> list[tuple[int, int]]:
    now_m, then_m = (in_space_m([(row.lat, row.lon) for row in some]) for some in (rows, previous))
    near = KDTree(now_m).query_ball_tree(KDTree(then_m), SAME_LEAK_M)
    pairs = np.array([(now, then) for now, thens in enumerate(near) for then in thens], int).reshape(-1, 2)
    order = lengths(now_m[pairs[:, 0]] - then_m[pairs[:, 1]]).argsort(kind="stable")
    return [(now, then) for now, then in pairs[order].tolist()]


def _without_plumes(earlier: LeakRow, passes: Sequence[Pass], states_chance: bool) -> LeakRow:
    """An earlier leak with no plume keeps its last figures. Even a faint rise there means that it is still there."""
    row = msgspec.structs.replace(earlier, plumes=0, history=_past(earlier))
    faint = [one for one in passes if one.faint]
    clear = [one for one in passes if one.trusted and not one.in_other_plume]
    if row.status == "not found" and not (faint or clear):  # Nothing new is known, so what was known stands.
        return row
    row.passes, row.passes_driven, row.detection_chance = len(faint), len(passes), None
    if faint:
        row.status, row.last_seen_utc = "still there", calendar_text(faint[-1].time_s)
        note_history(row, row.last_seen_utc, "seen faintly")
    elif clear:
        row.status, row.passes_driven = "not found", len(clear)
        if states_chance and (row.emission_l_per_min or 0) > 0:
            row.detection_chance = round(chance_of_seeing(row.emission_l_per_min or 0, len(clear)), 2)
        note_history(row, calendar_text(clear[-1].time_s), f"not found on {len(clear)} pass{'es' * (len(clear) > 1)}")
    else:
        row.status = "unclear" if passes else "not driven past"
    return row

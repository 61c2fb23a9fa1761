"""An earlier leak list: reading it, and what has become of each leak since."""

import csv
import io
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from scipy.spatial import KDTree

from export.survey.leaks import SAME_LEAK_M, SurveyPasses
from export.survey.route import in_space_m, lengths
from export.survey.rows import LeakRow
from firmware_bridge.channels import name_key
from firmware_bridge.errors import RoadwatchError

_FIELDS = {name_key(field.name): field for field in msgspec.structs.fields(LeakRow)}
_FIELDS |= {"latitude": _FIELDS["lat"], "longitude": _FIELDS["lon"]}
_SEPARATORS = ",;\t|"
_MAX_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


def read_previous(path: Path) -> list[LeakRow]:
    """Read a list that `map` wrote, and that a spreadsheet may have saved. Raises RoadwatchError and OSError."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise RoadwatchError(f"{path} is over {_MAX_BYTES // 2**20} MiB, which is too large for a leak list.")
    text = data.decode("utf-8-sig", "replace")
    for separator in _SEPARATORS:
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for headings in lines:
                keys = list(map(name_key, headings))
                if _is_leak_header(keys):
                    rows = (
                        _row(dict(zip(keys, cells, strict=False)), f"{path}, line {lines.line_num}") for cells in lines
                    )
                    return [row for row in rows if row]
    raise RoadwatchError(
        f"{path} is no leak list: it needs the columns lat, lon, and id or rank. "
        "Give --previous a file that `roadwatch map -o LEAKS.csv` wrote, saved as CSV in UTF-8."
    )


def _is_leak_header(keys: Sequence[str]) -> bool:
    names = {_FIELDS[key].name for key in keys if key in _FIELDS}
    return {"lat", "lon"} <= names and bool(names & {"id", "rank"})


def _row(cells: dict[str, str], where: str) -> LeakRow | None:
    """Parse one line of the list. A line with no position gives None."""
    texts = {_FIELDS[key].name: text.strip() for key, text in cells.items() if key in _FIELDS and text.strip()}
    if "lat" not in texts and "lon" not in texts:
        return None
    values = {name: value for name, text in texts.items() if (value := _value(name, text)) is not None}
    with suppress(msgspec.ValidationError):
        row = msgspec.convert(values, LeakRow)
        if abs(row.lat) <= 90 and abs(row.lon) <= 180:
            for name in texts.keys() - values.keys():
                log.warning(f"{where}: {texts[name]!r} cannot be read as its {name}, and is left out.")
            return row
    raise RoadwatchError(f"{where}: {texts.get('lat', '')!r}, {texts.get('lon', '')!r} is no position in degrees.")


def _value(name: str, text: str) -> object:
    for spelling in (text.removeprefix("'"), text.lower().replace(",", ".")):
        with suppress(msgspec.ValidationError):
            value = msgspec.convert(spelling, _FIELDS[name_key(name)].type, strict=False)
            return None if isinstance(value, float) and not math.isfinite(value) else value
    return None


def follow_up(rows: Sequence[LeakRow], previous: Sequence[LeakRow], survey_passes: SurveyPasses) -> list[LeakRow]:
    """Give this survey's rows their status and earlier ids. Returns the earlier leaks that have no plume now."""
    for row in rows:
        row.status = "new"
    matched = set()
    for now, then in _nearest_first(rows, previous):
        if rows[now].status == "new" and then not in matched:
            matched.add(then)
            rows[now].status, rows[now].id = "still there", previous[then].id
            rows[now].first_seen_utc = previous[then].first_seen_utc or rows[now].first_seen_utc
    return [_without_plumes(row, survey_passes) for index, row in enumerate(previous) if index not in matched]


def _nearest_first(rows: Sequence[LeakRow], previous: Sequence[LeakRow]) -> list[tuple[int, int]]:
    now_m, then_m = (in_space_m([(row.lat, row.lon) for row in some]) for some in (rows, previous))
    near = KDTree(now_m).query_ball_tree(KDTree(then_m), SAME_LEAK_M)
    pairs = np.array([(now, then) for now, thens in enumerate(near) for then in thens], int).reshape(-1, 2)
    order = lengths(now_m[pairs[:, 0]] - then_m[pairs[:, 1]]).argsort(kind="stable")
    return [(now, then) for now, then in pairs[order].tolist()]


def _without_plumes(row: LeakRow, survey_passes: SurveyPasses) -> LeakRow:
    """An earlier leak with no plume keeps its last figures. Even a faint rise there means that it is still there."""
    passes = survey_passes.passes((row.lat, row.lon), {})
    seen = sum(one.faint or one.in_other_plume for one in passes)
    status = "still there" if seen else "not found" if passes else "not driven past"
    return msgspec.structs.replace(row, status=status, passes=seen, passes_driven=len(passes), plumes=0)

"""The survey as a GeoPackage, with a layer each for leaks, plumes and coverage."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import shapely
from numpy.typing import NDArray

from edge.monitors.methane.plumes import Plume
from export.survey.findings import Findings
from export.survey.rows import LeakRow
from export.survey.tables import features
from export.times import calendar_time
from firmware_bridge.timing import utc_moment

_LAYERS = {"leak": ("leaks", "Point"), "plume": ("plumes", "Point"), "coverage": ("coverage", "LineString")}
_DATES = {"leak": ("first_seen_utc", "last_seen_utc"), "plume": ("time", "start", "peak_time", "end")}
_FIELDS = {"leak": msgspec.structs.fields(LeakRow), "plume": msgspec.structs.fields(Plume)}
_GDAL_UTC = 100


def survey_geopackage(findings: Findings) -> bytes:
    import pyogrio.raw  # GDAL is large, and no other output needs it.

    shapes: dict[str, list[bytes | None]] = defaultdict(list)
    columns: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for kind, lat_lon, properties in features(findings):
        make = shapely.linestrings if kind == "coverage" else shapely.points
        shapes[kind].append(None if lat_lon is None else make(np.asarray(lat_lon)[..., ::-1]).wkb)
        for name, value in properties.items():
            columns[kind][name].append(value)
    # A GIS project that expects the list's columns must still open a survey without leaks.
    columns.setdefault("leak", {name: [] for name in LeakRow(lat=0, lon=0).cells()})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "survey.gpkg")
        for kind, (layer, geometry_type) in _LAYERS.items():
            fields = columns[kind]
            pyogrio.raw.write(
                str(path),
                np.array(shapes[kind], object),
                [_column(kind, name, values) for name, values in fields.items()],
                list(fields),
                [np.array([value is None for value in values], bool) for values in fields.values()],
                layer=layer,
                geometry_type=geometry_type,
                crs="EPSG:4326",
                gdal_tz_offsets={name: np.full(len(shapes[kind]), _GDAL_UTC) for name in _DATES.get(kind, ())},
                dataset_options={"VERSION": "1.2"},  # Older versions of QGIS warn of any later one.
            )
        return path.read_bytes()


def _column(kind: str, name: str, values: Sequence[Any]) -> NDArray[Any]:
    """A column has the type of its field, even where all of its values are missing."""
    if name in _DATES.get(kind, ()):
        return np.array(list(map(_date, values)), "datetime64[ms]")
    declared = [field.type for field in _FIELDS.get(kind, ()) if field.name == name]
    for number in (bool, int, float):
        if declared in ([number], [number | None]) or (not declared and number in map(type, values)):
            return np.array([value or 0 for value in values], number)
    return np.array(values, object)


def _date(value: str | float | None) -> datetime | None:
    """A date that a spreadsheet has rewritten in an earlier list may be ambiguous, and is left empty."""
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.fromisoformat(value).replace(tzinfo=None)
    elif time_s := calendar_time(value):
        return utc_moment(time_s)
    return None

"""Reading one file of roads with GDAL. `roads.py` runs this as a program, and takes a `RoadFile` from its output."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyogrio
import pyproj
import shapely
from numpy.typing import NDArray

from export.survey.pieces import PIECE_M, offsets_m
from export.survey.roads import RoadFile
from export.survey.route import lengths
from firmware_bridge.channels import name_key
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Floats

MAX_FEATURES, MAX_PIECES = 300_000, 1_000_000
_TOO_LARGE = (
    f"it has over {MAX_FEATURES:,} features, {MAX_PIECES:,} points or {MAX_PIECES * PIECE_M / 1000:,.0f} km of road. "
    "Cut it to the survey's area"
)
_POINTS_JOIN_WITHIN_M = 50.0
_NAME_COLUMNS = ("street", "streetname", "roadname", "fullname", "name", "stname", "road")
_CLASSES = ("motorway", "trunk", "primary", "secondary", "tertiary")
_DRIVABLE = (*_CLASSES, *(f"{each}_link" for each in _CLASSES), "unclassified", "residential", "living_street", "road")
_CSV_OPTIONS = {
    "X_POSSIBLE_NAMES": "lon*,lng,x",
    "Y_POSSIBLE_NAMES": "lat*,y",
    "GEOM_POSSIBLE_NAMES": "wkt,geom*",
    "encoding": "utf-8",
}


def read_file(path: str) -> RoadFile:
    """Take the file's lines. If it has none take its areas, and if it has neither take its points."""
    layers = list(_layers(path))
    shapes = np.concatenate([np.empty(0, object), *(shapes for shapes, _ in layers)])
    names = [name for _, names in layers for name in names]
    of_shape = np.flatnonzero(~shapely.is_missing(shapes) & ~shapely.is_empty(shapes))
    shapes, shapeless = shapes[of_shape], len(shapes) - len(of_shape)
    while (shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
        shapes, of_part = shapely.get_parts(shapes, return_index=True)
        of_shape = of_shape[of_part]
    if not len(shapes):
        raise RoadwatchError(
            "it holds no lines, areas or points. A table must start with its header, with lat and lon or WKT"
        )
    dimension = next(each for each in (1, 2, 0) if each in shapely.get_dimensions(shapes))
    taken = shapely.get_dimensions(shapes) == dimension
    if dimension == 2:
        return RoadFile(areas=shapely.to_wkb(shapes[taken]).tolist(), shapeless=shapeless)
    lon_lat, of_point = shapely.get_coordinates(shapes[taken], return_index=True)
    ends, lengths_m, starts = _of_lines(lon_lat[:, ::-1], of_point) if dimension else _of_points(lon_lat[:, ::-1])
    if not len(ends):
        raise RoadwatchError("its roads have no length")
    indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
    name_indices = np.array([indices[name] for name in names], np.int64)[of_shape[taken][of_point[starts]]]
    return RoadFile(ends.tobytes(), lengths_m.tobytes(), name_indices.tobytes(), list(indices), shapeless=shapeless)


def _layers(path: str) -> Iterator[tuple[NDArray[Any], list[str]]]:
    """Yield each layer's shapes in degrees of WGS 84, with their names."""
    room, options = MAX_FEATURES, _CSV_OPTIONS if path.lower().endswith(".csv") else {}
    for layer, _ in pyogrio.list_layers(path):
        info = pyogrio.read_info(path, layer, **options)
        is_osm = info["driver"] == "OSM"
        if not info["geometry_type"] or (is_osm and layer != "lines"):
            continue
        if info["features"] > room:
            raise RoadwatchError(_TOO_LARGE)
        column = _name_column(info["fields"])
        columns, where = (["name", "highway"], f"highway IN {_DRIVABLE}") if is_osm else (column, None)
        _, _, wkb, fields = pyogrio.raw.read(
            path, layer, columns=columns, where=where, force_2d=True, max_features=room + 1, **options
        )
        shapes, room = shapely.from_wkb(wkb, on_invalid="ignore"), room - len(wkb)
        if room < 0 or shapely.get_num_coordinates(shapes).sum() > MAX_PIECES:
            raise RoadwatchError(_TOO_LARGE)
        names = fields[0] if column else [""] * len(wkb)
        yield _in_degrees(shapes, info["crs"]), [" ".join(str(name or "").split()) for name in names]


def _name_column(fields: Sequence[str]) -> list[str]:
    keys = {name_key(field): field for field in fields}
    return [*(keys[key] for key in _NAME_COLUMNS if key in keys), *(keys[key] for key in keys if "name" in key)][:1]


def _in_degrees(shapes: NDArray[Any], crs: str | None) -> NDArray[Any]:
    if crs:
        transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        shapes = shapely.transform(shapes, lambda xy: np.column_stack(transformer.transform(*xy.T)))
    if not (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
        raise RoadwatchError(
            "its positions are not degrees, and it states no projection that fits them. A shapefile needs its .prj file"
        )
    return shapes


def _of_lines(lat_lon: Floats, line_of: NDArray[np.intp]) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Cut lines into pieces. Each piece comes with its length and the index of the point before it."""
    ends = np.stack([lat_lon[:-1], lat_lon[1:]], axis=1)
    lengths_m = lengths(offsets_m(ends)) * (np.diff(line_of) == 0)
    counts = np.ceil(lengths_m / PIECE_M).astype(int)
    if counts.sum() > MAX_PIECES:
        raise RoadwatchError(_TOO_LARGE)
    starts = np.repeat(np.arange(len(counts)), counts)
    numbers = np.arange(len(starts)) - np.repeat(counts.cumsum() - counts, counts)
    shares = (np.c_[numbers, numbers + 1] / counts[starts, None])[:, :, None]
    return ends[starts, :1] * (1 - shares) + ends[starts, 1:] * shares, lengths_m[starts] / counts[starts], starts


def _of_points(lat_lon: Floats) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Points along streets join up where they follow one another. Any other stands for a piece of the usual length."""
    ends = np.stack([lat_lon, np.roll(lat_lon, -1, axis=0)], axis=1)
    lengths_m = lengths(offsets_m(ends))
    alone = lengths_m > _POINTS_JOIN_WITHIN_M
    ends[alone, 1], lengths_m[alone] = ends[alone, 0], PIECE_M * np.roll(alone, 1)[alone]
    return ends[lengths_m > 0], lengths_m[lengths_m > 0], np.flatnonzero(lengths_m)


if __name__ == "__main__":
    try:
        file = read_file(sys.argv[1])
    except RoadwatchError as error:
        file = RoadFile(problem=str(error))
    except UnicodeError:
        file = RoadFile(problem="its text is not in the encoding that it states. Save it as UTF-8")
    except RuntimeError as error:  # Those of pyogrio and pyproj are RuntimeErrors.
        file = RoadFile(problem=f"it is damaged, or no GIS file. GDAL says: {str(error).split('; It might help')[0]}")
    sys.stdout.buffer.write(msgspec.msgpack.encode(file))

"""The points of a GPX track. A logger that lost its power leaves the file cut off, and its whole points still count."""

import logging
from collections.abc import Iterator
from typing import BinaryIO
from xml.etree.ElementTree import ParseError

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.documents.rewriting import as_csv, read_table
from firmware_bridge.formats.documents.xml_records import xml_records
from firmware_bridge.frames import Block, Counts

_HEADINGS = ("time (UTC)", "latitude (deg)", "longitude (deg)", "gps_fix", "speed (m/s)", "altitude (m)")
_POINT_DEPTH = 3  # A point lies inside `gpx`, `trk` and `trkseg`.

log = logging.getLogger(__name__)


def read_gpx(file: BinaryIO, options: ReadOptions, counts: Counts) -> Iterator[Block]:
    return read_table(as_csv(_rows(file)), ReadOptions(decimal="."), counts)


def _rows(file: BinaryIO) -> Iterator[tuple[object, ...]]:
    yield _HEADINGS
    points = 0
    try:
        for point in xml_records(file, _POINT_DEPTH, "points"):
            if not point.tag.endswith("trkpt"):
                continue
            inside = {element.tag.rpartition("}")[2]: (element.text or "").strip() for element in point.iter()}
            position = point.get("lat"), point.get("lon"), int(inside.get("fix") != "none")
            yield inside.get("time"), *position, inside.get("speed"), inside.get("ele")
            points += 1
    except (ParseError, ValueError, LookupError) as error:  # An encoding that expat lacks raises the last two.
        if not points:
            raise FormatError(f"its GPX is damaged ({error})") from error
        log.warning(f"{file.name} is cut off or damaged ({error}). Its {points:,} whole points before that are used.")
    if not points:
        raise FormatError("it holds no track points. Waypoints and routes are not read")

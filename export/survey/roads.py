"""The user's streets, mains or district."""

import logging
import os
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from edge.recordings.output import printable
from export.survey.pieces import Pieces
from export.survey.route import in_space_m
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Floats

_MAX_BYTES = 200 * 2**20
_MAX_READING_S = 120
_NAMED_WITHIN_M = 60.0
# A file can name a web service, a schema or a projection to fetch. Every request of GDAL's goes through libcurl,
# which refuses this proxy before it opens a socket. The skipped drivers only lead to other files or programs.
_OFFLINE = {
    "GDAL_HTTP_PROXY": "offline://offline",
    "GDAL_HTTPS_PROXY": "offline://offline",
    "GDAL_SKIP": "OGR_VRT GDALG GPSBabel ADBC WFS OAPIF HTTP",
    "PROJ_NETWORK": "OFF",
}

log = logging.getLogger(__name__)


class RoadFile(msgspec.Struct):
    """What `road_reader` hands over. The arrays are as in `Pieces` and `Roads`, and the areas are WKB."""

    ends: bytes = b""
    lengths_m: bytes = b""
    name_indices: bytes = b""
    names: list[str] = []
    areas: list[bytes] = []
    shapeless: int = 0
    problem: str = ""


@dataclass(frozen=True)
class Roads:
    pieces: Pieces
    name_indices: NDArray[np.int64]
    names: Sequence[str]
    """A road with no name has an empty one."""
    district: shapely.Geometry | None
    """Its x is the longitude."""

    def streets_at(self, positions: Floats) -> list[str]:
        """The name of the nearest named road to each position, if one is in reach."""
        places = KDTree(in_space_m(positions))
        is_near = np.array(list(map(bool, self.names)), bool)[self.name_indices]
        for batch in self.pieces.batches():
            distances_m, _ = places.query(self.pieces[batch].middles_m(), distance_upper_bound=_NAMED_WITHIN_M)
            is_near[batch] &= distances_m < np.inf
        names = [*(self.names[index] for index in self.name_indices[is_near]), ""]
        nearest = KDTree(self.pieces[is_near].middles_m()).query(places.data, distance_upper_bound=_NAMED_WITHIN_M)[1]
        return [names[index] for index in nearest]


def read_roads(paths: Sequence[Path]) -> Roads:
    """A district keeps only the roads inside it. Raises RoadwatchError and OSError."""
    files, names, indices, parts = list(map(_read, paths)), list[str](), [], []
    for file in files:
        indices.append(np.frombuffer(file.name_indices, np.int64) + len(names))
        parts.append(Pieces(np.frombuffer(file.ends).reshape(-1, 2, 2), np.frombuffer(file.lengths_m)))
        names += file.names
    pieces = Pieces.joined(parts)
    if not (areas := [area for file in files for area in file.areas]):
        return Roads(pieces, np.concatenate(indices), names, None)
    district = shapely.union_all(shapely.make_valid(shapely.from_wkb(areas)))
    inside = shapely.intersects_xy(district, pieces.ends[:, 0, 1], pieces.ends[:, 0, 0])
    if len(pieces) and not inside.any():
        raise RoadwatchError("None of the roads lies in the district. Check that each file states its projection.")
    return Roads(pieces[inside], np.concatenate(indices)[inside], names, district)


def _read(path: Path) -> RoadFile:
    """GDAL runs in a process of its own, which can be kept off the network, be stopped, and give its memory back."""
    if (size_bytes := _unpacked_bytes(path)) > _MAX_BYTES:
        raise RoadwatchError(
            f"{path} holds {size_bytes / 2**20:,.0f} MiB, and roads may have {_MAX_BYTES // 2**20}. "
            "Cut it to the survey's area."
        )
    environment = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"} | _OFFLINE
    command = [sys.executable, "-P", "-m", "export.survey.road_reader", str(path.resolve())]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=_MAX_READING_S, check=True)
        file = msgspec.msgpack.decode(done.stdout, type=RoadFile)
    except subprocess.TimeoutExpired:
        file = RoadFile(problem=f"it took over {_MAX_READING_S} s. Cut it to the survey's area")
    except subprocess.CalledProcessError as error:
        file = RoadFile(problem="".join(error.stderr.decode(errors="replace").splitlines()[-1:]) or "it is damaged")
    if file.problem:
        raise RoadwatchError(f"Cannot read the roads in {path}: {printable(file.problem[:400]).rstrip('.')}.")
    if file.shapeless:
        log.warning(f"{path}: passed over features with no readable shape: {file.shapeless:,}.")
    return file


def _unpacked_bytes(path: Path) -> int:
    if path.is_dir():
        return sum(file.stat().st_size for file in path.iterdir())
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size

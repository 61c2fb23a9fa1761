"""What the page keeps through a restart, in a folder of its own: the day's route, and the driver's notes."""

import csv
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from edge.recordings.output import printable, spreadsheet_cell
from edge.watch.route import Route, RoutePoint
from firmware_bridge.errors import RoadwatchError

_MAX_NOTES_BYTES = 2**20
_NOTES_SHOWN = 50
_SPARE_POINTS = 5000
_NOTE_COLUMNS = ("time_utc", "lat", "lon", "plume", "note")


class Note(msgspec.Struct):
    text: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    plume: Annotated[str, msgspec.Meta(max_length=100)] = ""
    lat: Annotated[float, msgspec.Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, msgspec.Meta(ge=-180, le=360)] | None = None


class Logbook:
    """The folder is made only when there is something to keep."""

    def __init__(self, folder: Path) -> None:
        self._route_file, self.notes_file = folder / "route.jsonl", folder / "notes.csv"
        self._next_number, self._stored_points = 0, 0
        self.problem: str | None = None
        self.notes: list[list[str]] = []
        """The latest, as their cells."""
        with (
            suppress(OSError, csv.Error),
            self.notes_file.open(encoding="utf-8-sig", errors="replace", newline="") as file,
        ):
            self.notes = [row for row in csv.reader(file) if len(row) == len(_NOTE_COLUMNS)][1:][-_NOTES_SHOWN:]

    def read_route(self) -> Route:
        """A power cut may have damaged a line. Its neighbours are then not joined."""
        points, after_damage = [], False
        with suppress(OSError), self._route_file.open("rb") as file:
            for line in file:
                try:
                    points.append(point := msgspec.json.decode(line, type=RoutePoint))
                    point.step, after_damage = "gap" if after_damage else point.step, False
                except ValueError:
                    after_damage = True
        route = Route(points)
        self._next_number, self._stored_points = route.next_number, len(points)
        return route

    def keep(self, route: Route) -> None:
        """Points are appended unsynced, which spares the card. The file is written anew once many have expired."""
        if self._next_number == route.next_number:
            return
        is_stale = self._stored_points > len(route.points) + _SPARE_POINTS
        points = route.points if is_stale else route.since(self._next_number)
        self._next_number, self._stored_points = route.next_number, len(points) + self._stored_points * (not is_stale)
        try:
            self._route_file.parent.mkdir(mode=0o700, exist_ok=True)
            with open(self._route_file, "wb" if is_stale else "ab", opener=_privately) as file:
                file.write(msgspec.json.Encoder().encode_lines(points))
            self.problem = None
        except OSError as error:
            self.problem = f"The route cannot be kept in {self._route_file.parent}: {error.strerror}."

    def add_note(self, note: Note) -> None:
        """Raises RoadwatchError and OSError."""
        place = ["" if degrees is None else f"{degrees:.6f}" for degrees in (note.lat, note.lon)]
        texts = [str(spreadsheet_cell(printable(text))) for text in (note.plume, note.text)]
        row = [f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}", *place, *texts]
        self.notes_file.parent.mkdir(mode=0o700, exist_ok=True)
        with open(self.notes_file, "a", encoding="utf-8-sig", newline="", opener=_privately) as file:
            if (size_bytes := file.tell()) > _MAX_NOTES_BYTES:
                raise RoadwatchError(f"{self.notes_file} is full. Download it, and then remove it.")
            csv.writer(file).writerows([row] if size_bytes else [_NOTE_COLUMNS, row])
            file.flush()
            os.fsync(file.fileno())
        self.notes = [*self.notes, row][-_NOTES_SHOWN:]


def _privately(path: str, flags: int) -> int:
    """Both files say where the vehicle has been."""
    return os.open(path, flags, 0o600)

"""Which vehicle each stretch of the logs came from, so that what was learnt about one is never applied to another."""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import groupby

import fastnumbers
import msgspec

from edge.recordings.recording import Delivery
from edge.scoring.states import SavedStates
from firmware_bridge.channels import vehicle_column
from firmware_bridge.formats.text.numbers import MISSING
from firmware_bridge.frames import Channel
from firmware_bridge.timing import is_date

NO_LABEL = {text.decode() for text in MISSING} - {"none", "-"}  # As labels, those two say that there is no fault.
_LEAST_ROWS_AN_ID = 10
"""A table with a vehicle in each row is no log of drives."""


def label_key(text: str) -> str:
    """An id or a label without what spreadsheets vary: letter case, spaces, and 1.0 for 1."""
    words = " ".join(text.casefold().split())
    if words.isdecimal():  # A float would drop the last digits of a long id, such as a SIM card's.
        return words.lstrip("0") or "0"
    number = fastnumbers.try_float(words, on_fail=None)
    return words if number is None else f"{number:.15g}"


def with_ids(deliveries: Iterable[Delivery], vehicle: str = "") -> Iterator[tuple[str, Delivery]]:
    """Pair each delivery with the id in its vehicle column, or else `vehicle`. It is cut where the id changes."""
    for delivery in deliveries:
        source, block, _ = delivery
        stated = block.plan.vehicle_column if block.plan else None
        column = vehicle_column(block.layout.channels, stated) if block.arrival_s is None else None
        runs = [(text, len(list(rows))) for text, rows in groupby(() if column is None else block.cells.text(column))]
        named = [key for key, _ in groupby(label_key(text) for text, _ in runs if label_key(text) not in NO_LABEL)]
        if not named or len(named) > 2 + len(block) // _LEAST_ROWS_AN_ID:
            yield vehicle, delivery
            continue
        start, vehicle = 0, vehicle or named[0]
        for text, rows in runs:
            vehicle = vehicle if label_key(text) in NO_LABEL else label_key(text)
            yield vehicle, Delivery(source, block[start : start + rows])
            start += rows


class Vehicles:
    """Logs with no id are of one vehicle, unless one starts within the time that the others of its columns span."""

    def __init__(self) -> None:
        self._spans_s: dict[tuple[Channel, ...], dict[int, tuple[float, float]]] = {}
        """This is replaced and never changed in place, so a shallow copy stands alone."""
        self._number = 0

    def start(self, channels: tuple[Channel, ...], start_s: float | None) -> int:
        """The vehicle of a log with no id."""
        spans_s = self._spans_s.get(channels, {}).items()
        taken = {number for number, (first_s, last_s) in spans_s if first_s <= (start_s or 0) <= last_s}
        if self._number in taken:
            self._number = min(set(range(len(taken) + 1)) - taken)
        return self._number

    def extend(self, channels: tuple[Channel, ...], first_s: float | None, last_s: float | None) -> None:
        """Call this with the span of that log, or of each part of it."""
        if is_date(first_s) and is_date(last_s):
            spans_s = self._spans_s.get(channels, {})
            earliest_s, latest_s = spans_s.get(self._number, (math.inf, -math.inf))
            spans_s = spans_s | {self._number: (min(earliest_s, first_s), max(latest_s, last_s))}
            self._spans_s = self._spans_s | {channels: spans_s}


class GarageVisit(msgspec.Struct):
    """One unbroken stretch of one vehicle's logs, with what its monitors knew before and after."""

    vehicle_id: str = ""
    channels: tuple[Channel, ...] = ()
    start_s: float | None = None
    is_log: bool = True
    before: SavedStates = {}
    after: SavedStates = {}
    spans_s: list[tuple[tuple[Channel, ...], float | None, float | None]] = []
    was_scored: bool = False


class Garage:
    """What the monitors know of each vehicle, between its visits."""

    def __init__(self) -> None:
        self.visit = GarageVisit()
        self._vehicles, self._states = Vehicles(), dict[str | int, SavedStates]()
        self._vehicle: str | int | None = None
        self._visits: list[GarageVisit] = []

    def enter(
        self, vehicle_id: str, channels: tuple[Channel, ...], start_s: float | None, *, is_log: bool
    ) -> GarageVisit:
        self._vehicle = vehicle_id or self._vehicles.start(channels, start_s)
        self.visit = GarageVisit(vehicle_id, channels, start_s, is_log, self._states.get(self._vehicle, {}))
        return self.visit

    def leave(self, states: SavedStates) -> None:
        if self._vehicle is None:
            return
        visit = self.visit
        changed = {("" if visit.is_log else source, name): data for (source, name), data in states.items()}
        visit.after = {**visit.before, **changed}
        self._remember(self._vehicle, visit)
        self._visits.append(visit)
        self._vehicle = None

    def take_visits(self) -> list[GarageVisit]:
        visits, self._visits = self._visits, []
        return visits

    def adopt(self, visits: Iterable[GarageVisit]) -> bool:
        """Take on the visits of another garage, if each began with the states that it would have had here."""
        as_it_was = copy(self._vehicles), self._states.copy()
        for visit in visits:
            vehicle = visit.vehicle_id or self._vehicles.start(visit.channels, visit.start_s)
            if visit.before != self._states.get(vehicle, {}):
                self._vehicles, self._states = as_it_was
                return False
            self._remember(vehicle, visit)
        return True

    def _remember(self, vehicle: str | int, visit: GarageVisit) -> None:
        self._states[vehicle] = visit.after
        if not visit.vehicle_id:
            for span_s in visit.spans_s:
                self._vehicles.extend(*span_s)

"""Marks for frames on which the analyser reports trouble, or has left a set point."""

import math
from collections.abc import Iterable, Sequence
from itertools import compress

from edge.monitors.methane.verdict import Mark, MethaneVerdict
from edge.scoring.facts import USUAL_NORMAL_STATUS
from edge.scoring.monitor import Context
from firmware_bridge.channels import channel_of, name_key
from firmware_bridge.errors import say_once
from firmware_bridge.frames import Channel


class InstrumentChecks:
    def __init__(self, context: Context) -> None:
        facts = context.facts
        stated = {name_key(name) for name in facts.normal_status}
        usual = {name: values for name, values in USUAL_NORMAL_STATUS.items() if name_key(name) not in stated}

        def channel(name: str) -> Channel:  # The channels have no unit, so that values stay in the column's own.
            return Channel(channel_of(name).name)

        for name in (*facts.normal_status, *facts.set_points):
            if not context.column_of(channel(name)):
                say_once(f"The methane source has no column {name!r}, so its status or set point is not checked.")
        status = {channel(name): values for name, values in (usual | facts.normal_status).items()}
        normal = {key: frozenset(values) for key, values in status.items() if context.column_of(key)}
        set_points = {channel(name): set_point for name, set_point in facts.set_points.items()}
        self.channels = (*normal, *set_points)
        self._normal_status = list(enumerate(normal.values()))
        self._set_points = list(enumerate(set_points.values(), len(normal)))

    def mark(self, verdicts: Sequence[MethaneVerdict], columns: Sequence[Sequence[float]]) -> None:
        """Check `columns`, one for each of `channels`. A missing value is no evidence of trouble."""
        for index, normal in self._normal_status:
            if not normal.issuperset(columns[index]):
                abnormal = (value not in normal and not math.isnan(value) for value in columns[index])
                _add_mark("instrument_status", compress(verdicts, abnormal))
        for index, point in self._set_points:
            outside = (abs(value - point.value) > point.tolerance for value in columns[index])
            _add_mark("set_point", compress(verdicts, outside))


def _add_mark(mark: Mark, verdicts: Iterable[MethaneVerdict]) -> None:
    for verdict in verdicts:
        if mark not in verdict.marks:
            verdict.marks += (mark,)

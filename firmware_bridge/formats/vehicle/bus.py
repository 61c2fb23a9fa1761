"""What a bus's messages mean: which ids are worth keeping, and the row that a few of them make."""

import functools
import math
from binascii import unhexlify
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from firmware_bridge.channels import name_key
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.vehicle import j1939
from firmware_bridge.formats.vehicle.channels import TROUBLE_CODES
from firmware_bridge.frames import Channel, Counts, Report

REMEMBERED_IDS = 2048
"""A truck uses a few hundred ids. In a flood of others, each is looked up afresh."""
_KEEPS_CHANNEL_S = 15.0  # A silent sender stays a channel's source for this long. No built-in signal is as slow.
_STANDARD_ID_DIGITS = 3

_Readings = Iterable[tuple[Channel, float]]


@dataclass(slots=True)
class _Sender:
    """A sender is one id. Most repeat their bytes most of the time, so the last decoding is kept."""

    address: int
    readers: list[tuple[int, Callable[[bytes], _Readings]]]
    """Each reader has a rank, and the lowest rank is preferred."""
    has_codes: bool
    digits: bytes = b""
    readings: list[tuple[int, int, float]] = field(default_factory=list)
    """Each reading is a column, a rank and a value."""
    failed: dict[str, bool] = field(default_factory=dict)
    report: Report | None = None


class Bus:
    """Where several senders give a channel, it comes from the lowest address that has a reading."""

    def __init__(self, options: ReadOptions, counts: Counts) -> None:
        """Raises RoadwatchError."""
        self._counts, self._dbc = counts, None
        if options.dbc:
            from firmware_bridge.formats.vehicle.dbc import Dbc  # cantools takes several MiB.

            self._dbc = Dbc(Path(options.dbc), options.signals)
        built_in = [signal.channel for signals in j1939.SIGNALS.values() for signal in signals]
        described = self._dbc.channels if self._dbc else []
        by_name = {name_key(channel.name): channel for channel in (*built_in, *described, TROUBLE_CODES)}
        self.channels = tuple(by_name.values())
        """A signal of the user's takes the place of a built-in one of its name."""
        self.stepwise = frozenset(channel.name for channel in self.channels if not channel.unit)
        """Channels with no unit are switches, states and counts, which must not be interpolated."""
        self._columns = {channel: column for column, channel in enumerate(self.channels)}
        self._described = frozenset(described)
        if unknown := [name for name in options.addresses if name_key(name) not in by_name]:
            raise RoadwatchError(f"An address is given for {unknown[0]!r}, and the bus has no such channel.")
        self._addresses = {
            self._columns[by_name[name_key(name)]]: address for name, address in options.addresses.items()
        }
        self._code_counts: dict[int, int] = {}
        self.sender_of = functools.lru_cache(REMEMBERED_IDS)(self._sender_of)
        """This takes an id in hexadecimal, and gives None if none of that id's signals is read."""
        self.forget_senders()

    def forget_senders(self) -> None:
        self._ranks = [math.inf] * len(self.channels)
        self._kept_until_s = [-math.inf] * len(self.channels)

    def row(self, time_s: float, messages: Mapping[bytes, bytes]) -> tuple[list[float], list[Report]]:
        """Return the channels' values and the units' reports. `messages` holds each id's bytes, both in hexadecimal."""
        row, reports = [math.nan] * len(self.channels), []
        ranks, kept_until_s, until_s = self._ranks, self._kept_until_s, time_s + _KEEPS_CHANNEL_S
        for id_digits, digits in messages.items():
            sender = self.sender_of(id_digits)
            assert sender
            if digits != sender.digits and not self._decode(sender, digits):
                continue
            for column, rank, value in sender.readings:
                if value < j1939.FAILED:
                    if rank <= ranks[column] or time_s > kept_until_s[column]:
                        row[column], ranks[column], kept_until_s[column] = value, rank, until_s
                elif rank == ranks[column]:
                    ranks[column] = math.inf
            if report := sender.report:
                reports.append(report)
                if report.codes is not None:
                    self._code_counts[report.address] = len(report.codes)
                    row[self._columns[TROUBLE_CODES]] = sum(self._code_counts.values())
                elif not any(report.failed_channels.values()):  # Only a failure is reported again and again.
                    sender.report = None
        return row, reports

    def _sender_of(self, id_digits: bytes) -> _Sender | None:
        can_id, is_extended = int(id_digits, 16), len(id_digits) > _STANDARD_ID_DIGITS
        if can_id > j1939.MAX_ID:  # candump marks an error frame with a higher bit.
            return None
        group, address = (j1939.group_of(can_id), can_id & 0xFF) if is_extended else (-1, 0)
        readers: list[tuple[int, Callable[[bytes], _Readings]]] = []
        if self._dbc and (message := self._dbc.message_of(can_id, is_extended)):
            readers.append((address, functools.partial(self._dbc.read, message)))
        for signal in j1939.SIGNALS.get(group, ()):
            if signal.channel not in self._described:
                readers.append((_PREFERENCE[group, signal] << 8 | address, functools.partial(_read, signal)))
        has_codes = group == j1939.ACTIVE_TROUBLE_CODES
        return _Sender(address, readers, has_codes) if readers or has_codes else None

    def _decode(self, sender: _Sender, digits: bytes) -> bool:
        try:
            payload = unhexlify(digits.replace(b" ", b""))
        except ValueError:
            self._counts.corrupt += 1
            return False
        before, sender.digits, sender.readings, failed = sender.readings, digits, [], dict[str, bool]()
        for rank, read in sender.readers:
            for channel, value in read(payload):
                column = self._columns.get(channel)
                if column is not None and self._addresses.get(column, sender.address) == sender.address:
                    sender.readings.append((column, rank, value))
                    if not math.isnan(value):
                        failed.setdefault(channel.name, value == j1939.FAILED)
        if failed.keys() != sender.failed.keys() and _are_blanked(before, sender.readings):
            sender.digits = b""
            return False
        if sender.has_codes:
            sender.report = Report(sender.address, j1939.trouble_codes(payload))
        elif failed != sender.failed:
            sender.failed, sender.report = failed, Report(sender.address, None, failed)
        return True


_PREFERENCE = {
    place: index
    for index, place in enumerate((group, each) for group in j1939.SIGNALS for each in j1939.SIGNALS[group])
}


def _are_blanked(before: list[tuple[int, int, float]], now: list[tuple[int, int, float]]) -> bool:
    """A unit that restarts may send zeros once, even for sensors that it lacks. If it repeats them, they count."""
    pairs = [(old[2], new[2]) for old, new in zip(before, now, strict=False) if not math.isnan(new[2])]
    were = [old for old, _ in pairs]
    return not any(new for _, new in pairs) and any(map(math.isnan, were)) and any(old > 0 for old in were)


def _read(signal: j1939.Signal, payload: bytes) -> _Readings:
    return ((signal.channel, signal.read(payload)),)

"""What a bus's messages mean: which ids are worth keeping, and the row that a few of them make."""

import functools
import math
from binascii import unhexlify
from collections.abc import Iterable
from pathlib import Path

from firmware_bridge.channels import name_key
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.vehicle import j1939, obd
from firmware_bridge.formats.vehicle.channels import POSSIBLE, TRAILER_COUPLED, TROUBLE_CODES
from firmware_bridge.formats.vehicle.senders import Sender
from firmware_bridge.formats.vehicle.transfers import ANNOUNCEMENT, PACKET
from firmware_bridge.frames import Channel, Counts, Report

REMEMBERED_IDS = 2048
"""A truck uses a few hundred ids. In a flood of others, each is looked up afresh."""
_KEEPS_CHANNEL_S = 15.0  # A silent sender stays a channel's source for this long. No built-in signal is as slow.
_STANDARD_ID_DIGITS = 3

_FIRST_BUS = (b"CAN", b"CAN0", b"VCAN0", b"SLCAN0")
_BEST_FIRST = [(group, signal) for group, signals in j1939.SIGNALS.items() for signal in signals]
_OBD_RANK = 1 << 20  # An answer to somebody's request gives way to what a truck broadcasts.


class Bus:
    """Where several senders give a channel, it comes from the lowest address that has a reading."""

    def __init__(self, options: ReadOptions, counts: Counts) -> None:
        """Raises RoadwatchError."""
        self._counts, self._dbc = counts, None
        if options.dbc:
            from firmware_bridge.formats.vehicle.dbc import Dbc  # cantools takes several MiB.

            self._dbc = Dbc(Path(options.dbc), options.signals)
        built_in = [signal.channel for _, signal in _BEST_FIRST]
        built_in += [parameter.channel for parameter in obd.PARAMETERS.values()] + [TRAILER_COUPLED]
        described = self._dbc.channels if self._dbc else []
        by_name = {name_key(channel.name): channel for channel in (*built_in, *described, TROUBLE_CODES)}
        own = [channel for channel in described if name_key(channel.name) != name_key(TROUBLE_CODES.name)]
        self.channels = tuple(
            dict.fromkeys([*(by_name[name_key(each.name)] for each in built_in), *own, TROUBLE_CODES])
        )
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
        self._code_counts: dict[tuple[str, int], int] = {}
        self._possible = [POSSIBLE.get(channel, (-math.inf, math.inf)) for channel in self.channels]
        self.sender_of = functools.lru_cache(REMEMBERED_IDS)(self._sender_of)
        """This takes an interface and an id as candump writes them. It gives None if that id is not read."""
        self.forget_senders()

    def sender_on(self, bus: str, can_id: int) -> Sender | None:
        return self.sender_of(b"%s %08X" % (bus.upper().encode() or b"CAN", can_id))

    def forget_senders(self) -> None:
        self._ranks = [math.inf] * len(self.channels)
        self._kept_until_s = [-math.inf] * len(self.channels)

    def row(self, time_s: float, messages: Iterable[tuple[Sender, bytes]]) -> tuple[list[float], list[Report]]:
        """Return the channels' values and the units' reports. Each message's bytes are in hexadecimal."""
        row, reports = [math.nan] * len(self.channels), []
        ranks, kept_until_s, until_s = self._ranks, self._kept_until_s, time_s + _KEEPS_CHANNEL_S
        for sender, digits in messages:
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
                    self._code_counts[report.bus, report.address] = len(report.codes)
                    row[self._columns[TROUBLE_CODES]] = sum(self._code_counts.values())
                elif not any(report.failed_channels.values()):  # Only a failure is reported again and again.
                    sender.report = None
        return row, reports

    def _sender_of(self, place: bytes) -> Sender | None:
        if not place:
            return None
        name, *_, id_digits = place.split()
        can_id, is_extended = int(id_digits, 16), len(id_digits) > _STANDARD_ID_DIGITS
        if can_id > j1939.MAX_ID:  # candump marks an error frame with a higher bit.
            return None
        bus = "" if name in _FIRST_BUS else name.decode(errors="replace").lower()
        group, address = (j1939.group_of(can_id), can_id & 0xFF) if is_extended else (-1, 0)
        sender = Sender(bus, can_id, address, b"%s %s#" % (name.lower() if bus else b"can", id_digits))
        if self._dbc and (message := self._dbc.message_of(can_id, is_extended)):
            sender.readers.append((address, functools.partial(self._dbc.read, message)))
            sender.page_mask = self._dbc.page_mask(message)
        for signal in j1939.SIGNALS.get(group, ()):
            if signal.channel not in self._described:
                rank = _BEST_FIRST.index((group, signal)) << 8 | address
                sender.readers.append((rank, functools.partial(_read, signal)))
        is_read = bool(sender.readers) or group == j1939.ACTIVE_TROUBLE_CODES
        is_from_trailer = is_read and address in j1939.TRAILER_ADDRESSES
        if (is_from_trailer or group == j1939.TRAILER_ABS[0]) and TRAILER_COUPLED not in self._described:
            sender.readers.append((0, functools.partial(_read_trailer, is_from_trailer=is_from_trailer)))
        if group == j1939.ACTIVE_TROUBLE_CODES:
            sender.report_in = functools.partial(self._active_codes, sender)
        elif obd.is_answer(can_id):
            sender.address, sender.page_mask = address or can_id, sender.page_mask | obd.PAGE_MASK
            sender.readers.append((_OBD_RANK | sender.address, self._read_answer))
            sender.report_in = functools.partial(_codes_in_answer, sender)
        sender.is_in_parts = bool(sender.page_mask) or group in (ANNOUNCEMENT, PACKET)
        return sender if sender.readers or sender.report_in or sender.is_in_parts else None

    def _active_codes(self, sender: Sender, payload: bytes) -> Report | None:
        if (codes := j1939.trouble_codes(payload)) is None:
            return None
        names = self._dbc.spn_names if self._dbc else {}
        counts = {code: count for code, count in codes.items() if count is not None}
        parts = {code: names[spn] for code in codes if (spn := code.partition("/")[0]) in names}
        return Report(sender.address, tuple(codes), {}, sender.bus, j1939.lamps(payload), counts, parts)

    def _read_answer(self, frame: bytes) -> Iterable[tuple[Channel, float]]:
        return (each for each in obd.readings(obd.message_in(frame)) if each[0] not in self._described)

    def _decode(self, sender: Sender, digits: bytes) -> bool:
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
                    lowest, highest = self._possible[column]
                    value = value if lowest <= value <= highest or value == j1939.FAILED else math.nan
                    sender.readings.append((column, rank, value))
                    if not math.isnan(value) and channel is not TRAILER_COUPLED:
                        failed.setdefault(channel.name, value == j1939.FAILED)
        if failed.keys() != sender.failed.keys() and not sender.page_mask and _are_blanked(before, sender.readings):
            sender.digits = b""
            return False
        if sender.report_in:
            sender.report = sender.report_in(payload)
        elif failed != sender.failed:
            sender.failed, sender.report = failed, Report(sender.address, None, failed, sender.bus)
        return True


def _are_blanked(before: list[tuple[int, int, float]], now: list[tuple[int, int, float]]) -> bool:
    """A unit that restarts may send zeros once, even for sensors that it lacks. If it repeats them, they count."""
    pairs = [(old[2], new[2]) for old, new in zip(before, now, strict=False) if not math.isnan(new[2])]
    were = [old for old, _ in pairs]
    return not any(new for _, new in pairs) and any(map(math.isnan, were)) and any(old > 0 for old in were)


def _read(signal: j1939.Signal, payload: bytes) -> Iterable[tuple[Channel, float]]:
    return ((signal.channel, signal.read(payload)),)


def _read_trailer(payload: bytes, *, is_from_trailer: bool) -> Iterable[tuple[Channel, float]]:
    byte, shift = divmod(j1939.TRAILER_ABS[1], 8)
    is_heard = is_from_trailer or (any(payload) and len(payload) > byte and payload[byte] >> shift & 3 < 2)
    return ((TRAILER_COUPLED, 1.0 if is_heard else math.nan),)


def _codes_in_answer(sender: Sender, frame: bytes) -> Report | None:
    message = obd.message_in(frame)
    if message[:1] != bytes([obd.STORED_CODES]):
        return None
    return Report(sender.address, tuple(dict.fromkeys(obd.trouble_codes(message))), bus=sender.bus)

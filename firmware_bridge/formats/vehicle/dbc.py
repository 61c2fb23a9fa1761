"""A user's DBC file: more signals of a J1939 bus, or those of any other CAN bus. cantools reads and decodes it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from firmware_bridge.can_lines import without_mf4
from firmware_bridge.channels import name_key
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.vehicle.j1939 import group_of, is_broadcast, no_reading
from firmware_bridge.frames import Channel
from firmware_bridge.limits import MAX_COLUMNS

with without_mf4():
    import cantools
    from cantools.database import Database, Message, Signal
    from cantools.database.errors import DecodeError, Error

MAX_DBC_BYTES = 16 * 2**20
MAX_SIGNALS = MAX_COLUMNS - 64  # The rest of the columns are kept for the built-in channels.
_DEGREE_SIGN = re.compile("\ufffd(?=[CF]?$)")  # A Windows code page's degree sign arrives like this.


class Dbc:
    def __init__(self, path: Path, chosen: Sequence[str]) -> None:
        """Keep the signals and messages of these names, or else all. Raises RoadwatchError."""
        signals = _chosen_signals(path, _load(path), chosen)
        copies = Counter(name_key(signal.name) for _, signal in signals)
        self.channels: list[Channel] = []
        self._signals: defaultdict[Message, list[tuple[Channel, Signal]]] = defaultdict(list)
        for message, signal in signals:
            name = signal.name if copies[name_key(signal.name)] == 1 else f"{message.name}.{signal.name}"
            self.channels.append(Channel(name, _DEGREE_SIGN.sub("°", signal.unit or "")))
            self._signals[message].append((self.channels[-1], signal))
        self._by_id = {(message.frame_id, message.is_extended_frame): message for message in self._signals}
        self._by_group: defaultdict[int, list[Message]] = defaultdict(list)
        for message in filter(_is_j1939, self._signals):
            self._by_group[group_of(message.frame_id)].append(message)

    def message_of(self, can_id: int, is_extended: bool) -> Message | None:
        """A J1939 message is found by its group, and by its sender too where the file tells senders apart."""
        alike = self._by_group.get(group_of(can_id), []) if is_extended else []
        by_group = (message for message in alike if len(alike) == 1 or (message.frame_id ^ can_id) & 0xFF == 0)
        return self._by_id.get((can_id, is_extended)) or next(by_group, None)

    def read(self, message: Message, payload: bytes) -> Iterator[tuple[Channel, float]]:
        try:
            raw_values = message.decode_simple(payload, decode_choices=False, scaling=False, allow_truncated=True)
        except DecodeError:  # The multiplexer has a value that the file does not describe.
            return
        is_j1939 = _is_j1939(message)
        for channel, signal in self._signals[message]:
            raw = raw_values.get(signal.name)
            if isinstance(raw, int | float) and math.isfinite(raw):
                mark = no_reading(raw, signal.length) if is_j1939 and isinstance(raw, int) and raw > 0 else None
                yield channel, mark or raw * signal.scale + signal.offset


def _is_j1939(message: Message) -> bool:
    """Many DBC files do not name their protocol, so a broadcast id counts as J1939 too."""
    return message.is_extended_frame and (message.protocol == "j1939" or is_broadcast(message.frame_id))


def _load(path: Path) -> Database:
    try:
        if path.stat().st_size > MAX_DBC_BYTES:
            raise RoadwatchError(f"{path} is over the limit of {MAX_DBC_BYTES // 2**20} MiB for a DBC file.")
        text = path.read_text("utf-8-sig", errors="replace")
        database = cantools.database.load_string(text, "dbc", strict=False)
    except OSError as error:
        raise RoadwatchError(f"Cannot open the DBC file {path}: {error.strerror}. Give its path with --dbc.") from error
    except Error as error:
        raise RoadwatchError(f"{path} cannot be read as a DBC file ({str(error)[:200]}).") from error
    assert isinstance(database, Database)
    return database


def _chosen_signals(path: Path, database: Database, chosen: Sequence[str]) -> list[tuple[Message, Signal]]:
    wanted, found, signals = set(map(name_key, chosen)), set(), []
    for message in database.messages:
        for signal in message.signals:
            names = wanted.intersection(map(name_key, (message.name, signal.name, message.name + signal.name)))
            if names or not wanted:
                found |= names
                signals.append((message, signal))
    if unknown := [name for name in chosen if name_key(name) not in found]:
        raise RoadwatchError(f"{path} has no signal or message named {unknown[0]!r}. Check --signals.")
    if not 0 < len(signals) <= MAX_SIGNALS:
        raise RoadwatchError(
            f"{path} has {len(signals):,} signals, and 1 to {MAX_SIGNALS:,} can be read at once. "
            "Name the signals or messages that you need with --signals."
        )
    return signals

"""A user's DBC file: more signals of a J1939 bus, or those of any other CAN bus. cantools reads and decodes it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from firmware_bridge.can_lines import without_mf4
from firmware_bridge.channels import name_key
from firmware_bridge.errors import RoadwatchError, say_once
from firmware_bridge.formats.vehicle import j1939
from firmware_bridge.formats.vehicle.dbc_text import DIGIT_FIRST, DbcText
from firmware_bridge.frames import Channel
from firmware_bridge.limits import MAX_COLUMNS

with without_mf4():
    from cantools.database import Message, Signal

MAX_DBC_BYTES = 16 * 2**20
MAX_SIGNALS = MAX_COLUMNS - 64  # The rest of the columns are kept for the built-in channels.
_DEGREE_SIGN = re.compile("\ufffd(?=[CF]?$)")  # A Windows code page's degree sign arrives like this.
_ANY_SENDER = 0xFE
_NOT_J1939_PAGE = 1 << 25
_MEANS_FAILED = re.compile(r"error|(?<!de)fault|fail", re.IGNORECASE).search
_MEANS_ABSENT = re.compile(r"avail|reserved|^n/?a$|^sna$|no ?action|care|not ?(?:used|supp|inst|def)", re.I).search
_NAMED_IN_A_WARNING = 5
_LARGEST_RAW = 1e100  # A signal may be so wide that no float holds it.

_last_parsed: dict[int, DbcText] = {}


class Dbc:
    def __init__(self, path: Path, chosen: Sequence[str]) -> None:
        """Keep the signals and messages of these names, or else all. Raises RoadwatchError."""
        file = load_dbc(path)
        signals, self.spn_names = _chosen_signals(path, file.messages, chosen), file.spn_names
        holders = Counter(key for key, _ in {(name_key(signal.name), message) for message, signal in signals})
        self.channels: list[Channel] = []
        self._signals: dict[Message, list[tuple[Channel, Signal]]] = {}
        for message, signal in signals:
            name = signal.name if holders[name_key(signal.name)] == 1 else f"{message.name}.{signal.name}"
            self.channels.append(Channel(name.replace(DIGIT_FIRST, ""), _DEGREE_SIGN.sub("°", signal.unit or "")))
            self._signals.setdefault(message, []).append((self.channels[-1], signal))
        # Messages that were not chosen count here too, or their frames would pass for a chosen one's.
        self._by_id = {(message.frame_id, message.is_extended_frame): message for message in file.messages}
        self._by_group: defaultdict[int, list[Message]] = defaultdict(list)
        with_j1939_id = [message for message in file.messages if _has_j1939_id(message)]
        has_known_group = any(j1939.group_of(message.frame_id) in j1939.SIGNALS for message in with_j1939_id)
        self._is_surely_j1939 = file.names_j1939 or has_known_group
        is_likely = self._is_surely_j1939 or 2 * len(with_j1939_id) >= len(file.messages)
        self._j1939 = {each for each in with_j1939_id if is_likely or each.protocol == "j1939"}
        for message in filter(self._j1939.__contains__, file.messages):
            self._by_group[j1939.group_of(message.frame_id)].append(message)

    def message_of(self, can_id: int, is_extended: bool) -> Message | None:
        """A J1939 message is found by its group, and by its sender too where the file tells senders apart."""
        alike = self._by_group.get(j1939.group_of(can_id), []) if is_extended else []
        of_sender = (
            each for sender in (can_id & 0xFF, _ANY_SENDER) for each in alike if each.frame_id & 0xFF == sender
        )
        message = self._by_id.get((can_id, is_extended)) or next(of_sender, alike[0] if len(alike) == 1 else None)
        return message if message in self._signals else None

    @staticmethod
    def page_mask(message: Message) -> int:
        """Return the bits of its multiplexers, counted as in a little-endian number."""
        mask = 0
        for signal in (signal for signal in message.signals if signal.is_multiplexer):
            bit = signal.start
            for _ in range(min(signal.length, 64)):
                mask |= 1 << min(bit, 8 * 2048)
                bit += 1 if signal.byte_order == "little_endian" else 15 if bit % 8 == 0 else -1
        return mask

    def read(self, message: Message, payload: bytes) -> Iterator[tuple[Channel, float]]:
        try:
            raw_values = message.decode_simple(payload, decode_choices=False, scaling=False, allow_truncated=True)
        except Exception:  # noqa: BLE001  (the page is not described, or the message's signals overlap)
            return
        is_j1939 = message in self._j1939
        for channel, signal in self._signals[message]:
            raw = raw_values.get(signal.name)
            if isinstance(raw, int | float) and abs(raw) < _LARGEST_RAW:
                mark = self._mark(message, signal, raw) if is_j1939 and isinstance(raw, int) and raw > 0 else None
                yield channel, mark or float(raw * signal.scale + signal.offset)

    def _mark(self, message: Message, signal: Signal, raw: int) -> float | None:
        """What the file says of a value outranks J1939's rule that the top values are no readings."""
        if (mark := j1939.no_reading(raw, signal.length)) is None or signal.is_multiplexer:
            return None
        if signal.choices and raw in signal.choices:
            name = str(signal.choices[raw])
            return math.nan if _MEANS_ABSENT(name) else mark if _MEANS_FAILED(name) else None
        is_allowed = signal.maximum is not None and raw * signal.scale + signal.offset <= signal.maximum
        is_surely_j1939 = self._is_surely_j1939 or message.protocol == "j1939"
        if is_allowed and not is_surely_j1939 and raw != (1 << signal.length) - 1:
            return None
        return math.nan if 2 < signal.length < 8 else mark  # Many such states use the value that would mean an error.


def _has_j1939_id(message: Message) -> bool:
    """Many DBC files do not name their protocol, so a broadcast id counts too."""
    looks_like_j1939 = message.protocol == "j1939" or j1939.is_broadcast(message.frame_id)
    return message.is_extended_frame and looks_like_j1939 and not message.frame_id & _NOT_J1939_PAGE


def load_dbc(path: Path) -> DbcText:
    """Raises RoadwatchError."""
    try:
        if path.stat().st_size > MAX_DBC_BYTES:
            raise RoadwatchError(f"it is over the limit of {MAX_DBC_BYTES // 2**20} MiB")
        file = _parse_once(path.read_text("utf-8-sig", errors="replace"))
        if not file.messages:
            raise RoadwatchError(f"{file.left_out[0]!r} is damaged" if file.left_out else "it has 0 signals")
    except OSError as error:
        raise RoadwatchError(f"Cannot open the DBC file {path}: {error.strerror}. Give its path with --dbc.") from error
    except RoadwatchError as error:
        raise RoadwatchError(f"{path} cannot be read as a DBC file: {error}.") from error
    if left_out := file.left_out:
        more = f" and {len(left_out) - _NAMED_IN_A_WARNING} more" * (len(left_out) > _NAMED_IN_A_WARNING)
        say_once(
            f"{path.name}: left out what cannot be read: {', '.join(map(repr, left_out[:_NAMED_IN_A_WARNING]))}{more}."
        )
    return file


def _parse_once(text: str) -> DbcText:
    """Each log's decoder loads the same file, and cantools is slow. Only the hash is kept, as the text may be large."""
    if not (file := _last_parsed.get(hash(text))):
        _last_parsed.clear()
        file = _last_parsed[hash(text)] = DbcText(text)
    return file


def _chosen_signals(path: Path, messages: Sequence[Message], chosen: Sequence[str]) -> list[tuple[Message, Signal]]:
    """A name is matched however it is spelled, unless a signal or a message has exactly that name."""
    every = [(message, signal) for message in messages for signal in message.signals]
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for at, (message, signal) in enumerate(every if chosen else ()):
        for name in (message.name, signal.name, f"{message.name}.{signal.name}"):
            by_name[name := name.replace(DIGIT_FIRST, "")].append(at)
            by_name[f" {name_key(name)}"].append(at)
    found = {name: by_name.get(name) or by_name.get(f" {name_key(name)}", []) for name in chosen}
    if unknown := [name for name in chosen if not found[name]]:
        raise RoadwatchError(f"{path} has no signal or message named {unknown[0]!r}. Check --signals.")
    signals = [every[at] for at in sorted(set(chain(*found.values())))] if chosen else every
    if not 0 < len(signals) <= MAX_SIGNALS:
        raise RoadwatchError(
            f"{path} has {len(signals):,} signals, and 1 to {MAX_SIGNALS:,} can be read at once. "
            "Name the signals or messages that you need with --signals."
        )
    return signals

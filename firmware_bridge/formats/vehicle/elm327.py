"""The dialogue with an ELM327 adapter. It only reads: modes 01 and 03, and only the parameters that the car lists."""

import itertools
import math
import re
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field

import numpy as np

from firmware_bridge.formats.decoder import Decoder, ReadOptions
from firmware_bridge.formats.vehicle import obd
from firmware_bridge.formats.vehicle.channels import BATTERY_VOLTAGE, ENGINE_SPEED, TROUBLE_CODES, VEHICLE_SPEED
from firmware_bridge.frames import ArrayCells, Block, Channel, Layout, Report

CHANNELS = (*(parameter.channel for parameter in obd.PARAMETERS.values()), TROUBLE_CODES)
LAYOUT = Layout("elm327", CHANNELS, sparse=True, stepwise=frozenset({TROUBLE_CODES.name}))

MAX_REPLY_BYTES = 4096
ASK_EVERY_S = 0.05
CODES_EVERY_S = 10.0
FIRST_REST_S, LONGEST_REST_S, LONGEST_REST_WITHOUT_VOLTAGE_S = 2.0, 1800.0, 60.0
"""While the engine is off, the car is left alone for twice as long each time, so that it can go to sleep."""
WAKING_CHANGE_V = 0.15
"""The adapter measures the battery by itself, in steps of 0.1 V. A parked car's voltage only creeps, so any larger step
up or down is a sign of life that costs no request to the car.
"""
_STATUS = b"01%02X" % obd.STATUS
_VOLTAGES_KEPT = 60
_CHARGING_V = 13.1
_PLEASE_WAIT, _NOT_NOW = b"\x78", " 22"  # The last byte of a refusal gives its reason.
_REPLY_TIMEOUT_S, _SEARCH_TIMEOUT_S, _RESET_S, _VOLTAGE_EVERY_S = 5.0, 30.0, 1.5, 2.0
_SLOW_PARAMETERS_A_ROUND = 2
_RESET, _SET_UP, _VOLTAGE = b"ATZ", (b"ATE0", b"ATH1", b"ATSP0"), b"ATRV"  # No echo, headers on, any protocol.
_SEARCH = b"0100"
_VOLTS = re.compile(rb"^ *(\d{1,2}\.\d+) ?V *$", re.MULTILINE)
_REMARK = re.compile(rb"UNABLE TO CONNECT|CAN ERROR|BUS INIT[:. ]*ERROR|BUS ERROR|BUS BUSY")


@dataclass
class _Reply:
    values: dict[Channel, float] = field(default_factory=dict)
    codes: dict[int, list[str]] = field(default_factory=dict)
    """The keys are the units' addresses."""
    supported: set[int] = field(default_factory=set)
    refusal: str | None = None
    without_codes: set[int] = field(default_factory=set)
    lamps: dict[int, tuple[str, ...]] = field(default_factory=dict)


_Dialogue = Generator[tuple[float, bytes], _Reply, None]
"""It yields how long to wait after the last request and what to ask then, and is sent the reply."""


class Elm327Decoder(Decoder):
    """Each reply with a reading is a frame, until the engine stops. A reply can be read without its request."""

    delimiter = b">"

    def __init__(self, options: ReadOptions | None = None) -> None:
        super().__init__(options)
        self._asked_s = 0.0
        self._awaits_reply: bool = False
        self._command: bytes = _RESET
        self._is_parked = self._goes_by_voltage = False
        self._refusal: str | None = None
        self._code_counts: dict[int, int] = {}
        self._lamps: dict[int, tuple[str, ...]] = {}
        self.reset()

    def reset(self) -> None:
        self._unfinished = b""
        self._start_over(0.0)

    def request(self, now_s: float) -> bytes:
        if self._awaits_reply:
            self.counts.lost += 1
            self.why_asleep = None
            self.reset()
        self._asked_s, self._awaits_reply = now_s, True
        self.next_request_s = now_s + (_SEARCH_TIMEOUT_S if self._command == _SEARCH else _REPLY_TIMEOUT_S)
        return self._command + b"\r"

    def feed(self, data: bytes) -> list[Block]:
        *texts, unfinished = (self._unfinished + data).split(self.delimiter)
        self._unfinished = unfinished[: MAX_REPLY_BYTES + 1]
        rows, reports, raw = [], [], []
        for text in texts:
            if self._awaits_reply and self._command == _STATUS:
                # It is read with the list of codes that follows, so that a stored row holds all that it was made from.
                self._status_text = text[:MAX_REPLY_BYTES]
                self._plan_next_request(text, _Reply())
                continue
            text, self._status_text = self._status_text + text, b""
            reply = self._read(text)
            self._is_parked &= not self._is_running(reply.values)
            if reply.values and (not self._is_parked or (reply.codes and self._refusal)):
                rows.append([reply.values.get(channel, math.nan) for channel in CHANNELS])
                listed = ((unit, tuple(dict.fromkeys(codes))) for unit, codes in reply.codes.items())
                reports.append([Report(unit, codes, lamps=self._lamps.get(unit)) for unit, codes in listed])
                raw.append(text)
            self._plan_next_request(text, reply)
        seq = range(self.counts.frames, self.counts.frames + len(rows))
        self.counts.frames = seq.stop
        if not rows:
            return []
        return [Block(LAYOUT, seq, [None] * len(rows), ArrayCells(np.array(rows)), raw, reports=reports)]

    def why_no_frames(self) -> str:
        if self._refusal:
            return f"the car refuses to give readings ({self._refusal}). Its diagnostic port may be locked"
        return "no ELM327 answers. Check the baud rate, which is 38400 on most adapters, and 9600 or 115200 on some"

    def _read(self, text: bytes) -> _Reply:
        reply = _Reply()
        if len(text) > MAX_REPLY_BYTES:
            self.counts.corrupt += 1
            return reply
        for address, message in sorted(obd.messages(text), key=lambda pair: pair[0]):  # The engine's unit is first.
            _add_message(reply, address, message)
        if volts := _VOLTS.search(text.replace(b"\r", b"\n")):
            reply.values[BATTERY_VOLTAGE] = float(volts[1])
        if remark := _REMARK.search(text):
            self.why_asleep = f"The adapter says {remark[0].decode()}. Either the key is off, or its plug is loose."
        elif reply.refusal and self._command == _SEARCH and not reply.supported:
            self._refusal, is_for_now = reply.refusal, reply.refusal.endswith(_NOT_NOW)
            excuse = f"The car refuses for now ({reply.refusal}), as it may with the key off."
            self.why_asleep = excuse if is_for_now else None
        elif reply.supported or b"OK" in text:
            self._refusal = None
            self.why_asleep = "The engine is off." if reply.supported else "The adapter is looking for the car."
        self._lamps |= reply.lamps
        # A unit's own list outranks its count, which some leave at 0.
        reply.codes = {unit: [] for unit in reply.without_codes} | reply.codes
        if reply.codes:
            self._code_counts |= {address: len(set(codes)) for address, codes in reply.codes.items()}
            reply.values[TROUBLE_CODES] = sum(self._code_counts.values())
        return reply

    def _plan_next_request(self, text: bytes, reply: _Reply) -> None:
        """An adapter that is spoken to while busy drops the first letters, and what is left of 0104 erases the car's
        codes. So a request follows only the prompt that answers the last, and any doubt starts with a reset.
        """
        if self._awaits_reply and b"STOPPED" not in text:
            self._awaits_reply = False
            wait_s, self._command = self._dialogue.send(reply)
            self.next_request_s = self._asked_s + wait_s
        elif self._awaits_reply or self._command != _SET_UP[0]:  # The wait after a reset lets old prompts pass.
            self._start_over(self._asked_s + _RESET_S)

    def _start_over(self, at_s: float) -> None:
        self._dialogue, self._awaits_reply, self._status_text = self._converse(), False, b""
        self.next_request_s, self._command = at_s, next(self._dialogue)[1]

    def _converse(self) -> _Dialogue:
        yield 0.0, _RESET
        for command in _SET_UP:
            yield _RESET_S if command == _SET_UP[0] else 0.0, command
        rest_s, parked_volts = FIRST_REST_S, deque[float](maxlen=_VOLTAGES_KEPT)
        while True:
            supported: set[int] = set()
            for listing in obd.LISTS_OF_SUPPORTED:
                if not listing or listing in supported:
                    supported |= (yield ASK_EVERY_S, b"01%02X" % listing).supported
            started_s = self._asked_s
            if supported:
                self._goes_by_voltage = not supported & {0x0C, 0x0D}
                yield from self._poll_while_running(supported)
            elif self._refusal:
                yield ASK_EVERY_S, b"03"
            if self._asked_s - started_s > CODES_EVERY_S:
                rest_s = FIRST_REST_S
                parked_volts.clear()
            self._is_parked = True
            rest_s = yield from self._rest(rest_s, parked_volts)

    def _poll_while_running(self, supported: set[int]) -> _Dialogue:
        fast = [b"01%02X" % pid for pid in obd.FAST if pid in supported]
        slow = {each.channel: b"01%02X" % pid for pid, each in obd.SLOW.items() if pid in supported}
        slow_in_turn = itertools.cycle(({BATTERY_VOLTAGE: _VOLTAGE} | slow).values())
        codes_due_s = running_s = -math.inf
        while True:
            values: dict[Channel, float] = {}
            for command in (*fast, *itertools.islice(slow_in_turn, _SLOW_PARAMETERS_A_ROUND)):
                values |= (yield ASK_EVERY_S, command).values
            if self._asked_s >= codes_due_s:
                codes_due_s = self._asked_s + CODES_EVERY_S
                if obd.STATUS in supported:  # This gives the lamp, and some cars say in no other way that all is well.
                    yield ASK_EVERY_S, _STATUS
                yield ASK_EVERY_S, b"03"
            if self._is_running(values):
                running_s = self._asked_s
            elif self._asked_s - running_s > FIRST_REST_S:
                return

    def _rest(self, rest_s: float, parked_volts: deque[float]) -> Generator[tuple[float, bytes], _Reply, float]:
        """Returns how long the next rest is. After a sign of life it is short, as the engine may be about to start."""
        started_s, longest_s = self._asked_s, rest_s
        while self._asked_s - started_s < longest_s:
            volts = (yield _VOLTAGE_EVERY_S, _VOLTAGE).values.get(BATTERY_VOLTAGE)
            if not volts:
                longest_s = min(rest_s, LONGEST_REST_WITHOUT_VOLTAGE_S)
                continue
            known = sorted(parked_volts) or [volts]
            parked_volts.append(volts)
            if abs(volts - known[len(known) // 2]) >= WAKING_CHANGE_V and not known[0] <= volts <= known[-1]:
                return FIRST_REST_S
        return min(2 * rest_s, LONGEST_REST_S)

    def _is_running(self, values: dict[Channel, float]) -> bool:
        """A hybrid drives with its engine off. Of a car that gives neither speed, only its charging shows."""
        is_charging = self._goes_by_voltage and values.get(BATTERY_VOLTAGE, 0) > _CHARGING_V
        return bool(values.get(ENGINE_SPEED) or values.get(VEHICLE_SPEED) or is_charging)


def _add_message(reply: _Reply, address: int, message: bytes) -> None:
    if message[0] == obd.STORED_CODES:
        reply.codes.setdefault(address, []).extend(obd.trouble_codes(message))
    elif message[0] == obd.CURRENT_DATA and len(message) > 2:
        if message[1] in obd.LISTS_OF_SUPPORTED:
            reply.supported |= {0, *obd.supported(message)}  # A car that lists nothing has still answered.
        elif message[1] == obd.STATUS:
            reply.lamps[address] = ("malfunction",) * (message[2] >> 7)
            reply.without_codes |= set() if message[2] else {address}
        else:
            reply.values = dict(obd.readings(message)) | reply.values
    elif message[0] == obd.REFUSAL and message[2:3] != _PLEASE_WAIT:
        reply.refusal = message.hex(" ").upper()

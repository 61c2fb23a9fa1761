"""Devices that are reached over a network, and send their frames once a reader has asked for them."""

import json
import math
from collections.abc import Iterator, Sequence
from datetime import datetime

from paho.mqtt.client import CONNACK, CONNECT, PINGREQ, PINGRESP, PUBLISH, SUBACK, SUBSCRIBE, topic_matches_sub

from firmware_bridge.emulator.analysers import column_getters
from firmware_bridge.emulator.instrument import Instrument
from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.writers import FrameWriter, Writer, make_writer
from firmware_bridge.frames import Channel
from firmware_bridge.limits import MAX_LINE_BYTES


class _Service(Instrument):
    answers = True
    _heard = b""
    _is_wanted = False

    def connect(self) -> bytes:
        self._heard, self._is_wanted = b"", False
        return b""

    @property
    def is_ready(self) -> bool:
        return self._is_wanted


class Gpsd(_Service):
    scheme = "tcp"

    def writer(self, channels: Sequence[Channel]) -> Writer:
        return make_writer("nmea", channels, timed=True, stream_id=0)

    def connect(self) -> bytes:
        return super().connect() + b'{"class":"VERSION","release":"3.22","proto_major":3,"proto_minor":14}\r\n'

    def hear(self, data: bytes) -> Iterator[Piece]:
        self._heard = (self._heard + data)[-MAX_LINE_BYTES:]
        if not self._is_wanted and b'"nmea":true' in self._heard.partition(b"?WATCH=")[2].replace(b" ", b""):
            self._is_wanted = True
            yield Piece(b'{"class":"WATCH","enable":true,"json":false,"nmea":true}\r\n')


class Li7810(_Service):
    """This plays as much of the analyser's MQTT 3.1.1 broker as one subscriber needs."""

    scheme = "mqtt"
    _TOPIC = "licor/niobrara/output/concentration"
    _HEADINGS = ("DIAG", "H2O", "CO2", "CH4 (ppb)")

    def writer(self, channels: Sequence[Channel]) -> Writer:
        return FrameWriter(column_getters(self._HEADINGS, channels), self._message)

    def _message(self, moment: datetime, values: list[float]) -> str:
        cells = {"SECONDS": math.floor(moment.timestamp()), "NANOSECONDS": moment.microsecond * 1000}
        named = zip(self._HEADINGS, values, strict=True)
        measured = {heading.split()[0]: value if math.isfinite(value) else None for heading, value in named}
        return json.dumps({"Concentration": cells | measured}, separators=(",", ":"))

    def hear(self, data: bytes) -> Iterator[Piece]:
        self._heard = (self._heard + data)[:MAX_LINE_BYTES]
        # A subscriber's packets are short enough for one byte to give their length.
        while len(self._heard) >= 2 and len(self._heard) >= (end := 2 + self._heard[1]):
            kind, body, self._heard = self._heard[0] & 0xF0, self._heard[2:end], self._heard[end:]
            if kind == CONNECT:
                yield Piece(_packet(CONNACK, b"\0\0"))
            elif kind == PINGREQ:
                yield Piece(_packet(PINGRESP, b""))
            elif kind == SUBSCRIBE:
                self._is_wanted |= topic_matches_sub(body[4:-1].decode(errors="replace"), self._TOPIC)
                yield Piece(_packet(SUBACK, body[:2] + b"\0"))

    def take(self, piece: Piece) -> bytes:
        topic = self._TOPIC.encode()
        return piece.data and _packet(PUBLISH, len(topic).to_bytes(2) + topic + piece.data)


def _packet(kind: int, body: bytes) -> bytes:
    high, low = divmod(len(body), 128)
    return bytes([kind, low | 128, high] if high else [kind, low]) + body

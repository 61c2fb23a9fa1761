"""`mqtt://HOST/TOPIC`: a topic on an instrument's own broker. Each message is one line, and nothing is published."""

import re
import select
import socket
import time
from contextlib import suppress
from typing import Any, cast
from urllib.parse import unquote

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from firmware_bridge.limits import MAX_LINE_BYTES, READ_BYTES
from firmware_bridge.transports.relay import CONNECT_TIMEOUT_S, Relay
from firmware_bridge.transports.transport import Address, LineSettings, PortError

USUAL_PORT = 1883
_KEEPALIVE_S = 5
_POLL_S = 0.25
_PACKET_HEADER = re.compile(rb".([\x80-\xff]{0,3}+.)", re.DOTALL)  # The group is the length, at seven bits a byte.


class MqttSubscription(Relay):
    def __init__(self, address: Address, line: LineSettings) -> None:
        self._endpoint = address.endpoint(USUAL_PORT)
        self._topic = unquote(address.partition("://")[2].partition("/")[2])
        if not self._topic:
            raise PortError(f"{address} names no topic. Write mqtt://HOST/TOPIC, or give the instrument's --device.")
        super().__init__(address)

    def _relay(self, reader: socket.socket) -> None:
        client = Client(CallbackAPIVersion.VERSION2, userdata=reader, reconnect_on_failure=False)
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.on_connect, client.on_subscribe, client.on_message = self._subscribe, self._subscribed, _pass_on
        client.connect(*self._endpoint, _KEEPALIVE_S)
        broker = cast("socket.socket", client.socket())
        broker.settimeout(_KEEPALIVE_S)  # paho then reads a packet to its end, so the next bytes are always a header.
        try:
            while not (client.loop_write() or client.loop_misc()):
                readable = select.select([broker, reader], (), (), _POLL_S)[0]
                if reader in readable and not reader.recv(READ_BYTES):
                    return
                if broker in readable and _may_read_packet(broker) and client.loop_read():
                    break
        finally:
            client.disconnect()
        if not self.is_connected:
            raise PortError("what listens there does not answer as an MQTT broker")

    def _subscribe(self, client: Client, _reader: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        if reason.is_failure:
            raise PortError(f"the broker refuses us ({reason})")
        client.subscribe(self._topic)

    def _subscribed(self, _client: Client, _reader: Any, _id: int, reasons: list[ReasonCode], _properties: Any) -> None:
        if reasons[0].is_failure:
            raise PortError("the broker forbids that topic")
        self.is_connected = True


def _may_read_packet(broker: socket.socket) -> bool:
    """Look at the next packet's length first, because paho would hold one of 256 MiB. Raises PortError."""
    start = b""
    with suppress(OSError):  # paho finds the connection closed, and reports that.
        start = broker.recv(5, socket.MSG_PEEK)
    if header := _PACKET_HEADER.match(start):
        if sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1])) > MAX_LINE_BYTES:
            raise PortError(f"a message is over the limit of {MAX_LINE_BYTES:,} bytes")
    elif start:
        time.sleep(_POLL_S)  # The rest of the header is still on its way.
        return False
    return True


def _pass_on(_client: Client, reader: socket.socket, message: MQTTMessage) -> None:
    if not message.retain:  # What the broker kept may be days old.
        reader.sendall(b" ".join(message.payload.splitlines()) + b"\n")

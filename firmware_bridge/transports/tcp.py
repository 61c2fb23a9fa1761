"""`tcp://HOST:PORT`: an instrument's own network port, a serial server, or gpsd."""

import select
import socket
from contextlib import suppress

from firmware_bridge.limits import READ_BYTES
from firmware_bridge.transports.relay import CONNECT_TIMEOUT_S, Relay
from firmware_bridge.transports.transport import Address, LineSettings

# A device that loses power or its cable never closes its connection. These options end it after 10 s without an answer.
_WANTED = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_USER_TIMEOUT": 10_000, "TCP_NODELAY": 1}
_OPTIONS = {getattr(socket, name): value for name, value in _WANTED.items() if hasattr(socket, name)}


class TcpConnection(Relay):
    def __init__(self, address: Address, line: LineSettings) -> None:
        self._endpoint = address.endpoint()
        super().__init__(address)

    def _relay(self, reader: socket.socket) -> None:
        with socket.create_connection(self._endpoint, CONNECT_TIMEOUT_S) as device:
            if device.getsockname() == device.getpeername():  # A try at an unused local port can connect to itself.
                raise ConnectionRefusedError("nothing listens there")
            device.setblocking(False)
            device.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _OPTIONS.items():
                device.setsockopt(socket.IPPROTO_TCP, option, value)
            self.is_connected = True
            while True:
                for end in select.select([device, reader], (), ())[0]:
                    data = end.recv(READ_BYTES)
                    if not data:
                        return
                    if end is device:
                        reader.sendall(data)
                    else:
                        with suppress(BlockingIOError):
                            device.send(data)

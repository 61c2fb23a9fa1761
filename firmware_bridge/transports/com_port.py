"""A serial port on Windows or macOS, for `probe`. Windows cannot wait for a port and a socket at once."""

import select
import socket

import serial

from firmware_bridge.limits import READ_BYTES
from firmware_bridge.transports.relay import Relay
from firmware_bridge.transports.transport import Address, LineSettings, PortError

_POLL_S = 0.02


class ComPort(Relay):
    def __init__(self, address: Address, line: LineSettings) -> None:
        framing = line.data_bits, line.parity[0].upper(), line.stop_bits
        try:
            self._port = serial.Serial(address, line.baud, *framing, timeout=_POLL_S, write_timeout=1)
        except (OSError, ValueError) as error:
            raise PortError(
                f"Port {address} cannot be opened: {error}. Check its name, and that it is free."
            ) from error
        super().__init__(address)

    def set_baud(self, baud: int) -> None:
        try:
            self._port.baudrate = baud
            self._port.reset_input_buffer()
        except (OSError, ValueError) as error:
            raise PortError(f"Port {self._address} cannot be set to {baud} baud: {error}.") from error

    def _relay(self, reader: socket.socket) -> None:
        with self._port as port:
            self.is_connected = True
            while True:
                reader.sendall(port.read(port.in_waiting or 1))
                if select.select([reader], (), (), 0)[0]:
                    if not (offered := reader.recv(READ_BYTES)):
                        return
                    port.write(offered)

"""A serial port that is read in chunks, never blocks, and may come and go."""

import errno
import fcntl
import os
import struct
import termios
from contextlib import suppress
from pathlib import Path

from firmware_bridge.limits import READ_BYTES
from firmware_bridge.transports.transport import Address, LineSettings, PortAbsentError, PortError, Transport

_TERMINAL_BUFFER_BYTES = 4096  # One read of a terminal returns no more than this.
_BACKLOG_BYTES = _TERMINAL_BUFFER_BYTES // 2
_GONE = (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.EIO)
_PARITIES = {"none": 0, "even": termios.PARENB, "odd": termios.PARENB | termios.PARODD}
_TCGETS2, _TCSETS2, _BOTHER = 0x802C542A, 0x402C542B, 0o10000  # Linux gives these the same values on x86 and ARM.
_TERMIOS2 = struct.Struct("4I20s2I")  # The fields are four sets of flags, the control characters and two speeds.


class SerialPort(Transport):
    """An open port, which no other roadwatch can open meanwhile.

    pyserial is not used, because it empties a port as it opens it, and so loses a header that is sent just then.
    """

    def __init__(self, address: Address, line: LineSettings) -> None:
        self._path, self._line, self.descriptor = Path(address), line, -1
        try:
            self.descriptor = os.open(address, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _configure(self.descriptor, line)
        except (OSError, termios.error, ValueError) as error:
            self.close()
            raise _explained(self._path, error) from error

    def read(self) -> bytes:
        data = self._read_once()
        if not data:
            raise PortAbsentError(f"Port {self._path} was unplugged or closed.")
        if len(data) < _BACKLOG_BYTES:
            return data
        chunks = [data]
        while len(chunks) < READ_BYTES // _TERMINAL_BUFFER_BYTES and (data := self._read_once()):
            chunks.append(data)
        return b"".join(chunks)

    def offer(self, data: bytes) -> None:
        with suppress(OSError):  # The port is full, or it is gone and the next read says so.
            os.write(self.descriptor, data)

    def set_baud(self, baud: int) -> None:
        try:
            _configure(self.descriptor, self._line._replace(baud=baud))
            termios.tcflush(self.descriptor, termios.TCIFLUSH)
        except (OSError, termios.error, ValueError) as error:
            raise _explained(self._path, error) from error

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
        self.descriptor = -1

    def _read_once(self) -> bytes:
        try:
            return os.read(self.descriptor, _TERMINAL_BUFFER_BYTES)
        except OSError:  # Drivers report an unplug as an error or as no data, and the two mean the same.
            return b""


def _configure(descriptor: int, line: LineSettings) -> None:
    """Make the line raw, with no flow control, and with reads that never wait."""
    _, _, control, _, _, _, characters = termios.tcgetattr(descriptor)
    control = control & termios.HUPCL | termios.CLOCAL | termios.CREAD | _PARITIES[line.parity]
    control |= (termios.CS7 if line.data_bits == 7 else termios.CS8) | (termios.CSTOPB if line.stop_bits == 2 else 0)
    characters[termios.VMIN] = characters[termios.VTIME] = 0
    speed = getattr(termios, f"B{line.baud}", None)
    termios.tcsetattr(descriptor, termios.TCSANOW, [0, 0, control, 0, *[speed or termios.B38400] * 2, characters])
    if speed is None:  # POSIX has no name for this speed, so it takes Linux's own call.
        settings = _TERMIOS2.unpack(fcntl.ioctl(descriptor, _TCGETS2, bytes(_TERMIOS2.size)))
        fcntl.ioctl(descriptor, _TCSETS2, _TERMIOS2.pack(0, 0, control | _BOTHER, 0, settings[4], line.baud, line.baud))


def _explained(path: Path, error: Exception) -> PortError:
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.EAGAIN, errno.EBUSY):
        return PortError(f"Port {path} is busy: another program, such as a second roadwatch, has it open. Stop it.")
    if code == errno.EACCES:
        return PortError(f"Port {path} needs permission. Add this user to the `dialout` group, and log in again.")
    if code in _GONE or not path.exists():
        return PortAbsentError(f"Port {path} is absent.")
    if not path.is_char_device():
        return PortError(f"{path} is not a serial port. To read a log, use `roadwatch score` or `roadwatch emulate`.")
    return PortError(f"Port {path} cannot be set up ({error}). Check the device and its baud rate.")

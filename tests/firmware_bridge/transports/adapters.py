"""Serial CAN adapters on a truck's bus, each behaving as its firmware's source or manual says."""

import threading
from contextlib import contextmanager

from tests.edge.daemon.rig import Device

BITRATES = {b"S4": 125_000, b"S5": 250_000, b"S6": 500_000}
ENGINE_FRAME = b"T0CF004008FF7D7D5014FFFFFF\r"


class Lawicel:
    version, yes, no = b"V1013\r", b"\r", b"\a"

    def __init__(self, bus_bitrate=250_000):
        self.bus_bitrate, self.bitrate = bus_bitrate, 125_000
        self.is_open = self.is_silent = False
        self.acknowledged_at = set()
        """The bitrates at which it has taken part in the bus. At any but the bus's own, it sent error frames."""

    def answer(self, command):
        assert command[:1] not in (b"t", b"T", b"r", b"R"), "it was told to send a frame"
        if command == b"V":
            return self.version
        was_open = self.is_open
        if command == b"C":
            self.close()
            return self.yes if was_open else self.no
        if command in BITRATES and not was_open:
            self.bitrate = BITRATES[command]
        elif was_open or not self.obey(command):
            return self.no
        if self.is_open and not self.is_silent:
            self.acknowledged_at.add(self.bitrate)
        return self.yes

    def close(self):
        self.is_open = False

    def obey(self, command):
        self.is_open, self.is_silent = command in (b"O", b"L"), command == b"L"
        return self.is_open


class WithoutListening(Lawicel):
    def obey(self, command):
        return command == b"O" and super().obey(command)


class WeAct(Lawicel):
    version = b"WeAct Studio V1.0.0.3_bb264e71\r"

    def obey(self, command):
        self.is_silent = {b"M0": False, b"M1": True}.get(command, self.is_silent)
        self.is_open = command == b"O"
        return command in (b"M0", b"M1", b"O")


class Elmue(WeAct):
    version, yes, no = b"+Board: MksMakerbase\tMCU: STM32G431\tSlcan: 100\r", b"", b""

    def close(self):
        self.is_open = self.is_silent = False


class StockCanable(WeAct):
    version, yes, no = b"b158aa7 github.com/normaldotcom/canable2.git\r", b"", b""

    def obey(self, command):
        is_known = super().obey(command)
        self.is_silent &= not self.is_open  # Opening sets normal mode again.
        return is_known


class CanableFork(StockCanable):
    version = b"1234abc example.org/somebody/canable.git\r"


@contextmanager
def plugged_in(firmware, link):
    device, unplugged = Device(link).plug(), threading.Event()

    def run():
        unfinished = b""
        while not unplugged.wait(0.01):
            *commands, unfinished = (unfinished + device.receive()).split(b"\r")
            device.send(b"".join(map(firmware.answer, commands)))
            if firmware.is_open and firmware.bitrate == firmware.bus_bitrate:
                device.send(ENGINE_FRAME)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield f"slcan://{link}"
        assert thread.is_alive()
    finally:
        unplugged.set()
        thread.join()
        device.unplug()

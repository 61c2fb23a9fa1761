"""How signals and other threads get the loop's attention."""

import os
import signal
from contextlib import suppress

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP


class Wakeup:
    """A descriptor that becomes readable on `ring`, and on a signal to stop. It lasts as long as the process."""

    def __init__(self) -> None:
        self.stop_requested = False
        self.descriptor, self._bell = os.pipe()
        os.set_blocking(self._bell, False)
        signal.set_wakeup_fd(self._bell, warn_on_full_buffer=False)
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # `nohup` ignores it.
                signal.signal(number, self.request_stop)

    def ring(self) -> None:
        with suppress(BlockingIOError):  # A full pipe is readable already.
            os.write(self._bell, b"\0")

    def clear(self) -> None:
        """Call this only when the descriptor is readable."""
        os.read(self.descriptor, 65_536)

    def request_stop(self, *_: object) -> None:
        self.stop_requested = True

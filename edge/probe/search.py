"""Listening to a port, at one speed after another, until its bytes make sense."""

import logging
import math
import select
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from edge.probe.identify import Identity, identify
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.profiles import DEVICES, load_profile
from firmware_bridge.transports.transport import Address, LineSettings, PortAbsentError, Transport, open_transport

BAUDS = (115_200, 9600, 19_200, 38_400, 57_600, 4800, 230_400, 460_800, 921_600, 2400, 1200)
USUAL_WAIT_S = 25
_MAX_SAMPLE_BYTES = 131_072
_LOOK_EVERY_S = 0.25
_ENOUGH_FRAMES, _ENOUGH_S = 3, 1.5
_QUIET_BEFORE_ASKING_S = _ANSWER_WAIT_S = 1.5
_NOISE_BYTES, _NOISE_SHARE = 16, 0.2
_TEXT = bytes(range(32, 127)) + b"\t\r\n"
_SHOWN_BYTES = 120

log = logging.getLogger(__name__)


@dataclass
class Reception:
    """What came at one speed. `baud` is None on a network."""

    baud: int | None
    sample: bytes = b""
    identity: Identity | None = None
    span_s: float = 0.0
    """From the first byte to the last."""

    @property
    def is_noise(self) -> bool:
        odd = len(self.sample.translate(None, _TEXT))
        return not self.identity and len(self.sample) >= _NOISE_BYTES and odd > _NOISE_SHARE * len(self.sample)


class Search:
    def __init__(
        self, address: Address, line: LineSettings, bauds: Sequence[int], wait_s: float, may_ask: bool
    ) -> None:
        if address.scheme == "mqtt":
            address = load_profile("li7810").address(address)  # This is the one broker whose topic is known.
        self.address, self._line, self._wait_s, self._may_ask = address, line, wait_s, may_ask
        self._bauds: Sequence[int | None] = [None] if address.scheme else bauds
        self._ending: PortAbsentError | None = None
        self._tried: list[Reception] = []

    def run(self) -> Reception:
        """Returns one with an identity. Raises RoadwatchError, which says what was seen and what to try."""
        with closing(open_transport(self.address, self._line._replace(baud=self._bauds[0] or BAUDS[0]))) as port:
            heard = self._listen(port, self._bauds[0], _QUIET_BEFORE_ASKING_S if self._may_ask else self._wait_s)
            if self._may_ask and not heard.sample:
                heard = self._ask(port) or self._listen(port, self._bauds[0], self._wait_s)
            for baud in self._bauds[1:] if heard.sample else ():
                if heard.identity or self._ending or (len(heard.sample.splitlines()) > 2 and not heard.is_noise):
                    break
                log.info(f"Nothing readable at {heard.baud} baud. Trying {baud}.")
                heard = self._listen(port, baud, self._wait_s)
        if not heard.identity:
            raise RoadwatchError(self._explanation())
        return heard

    def _ask(self, port: Transport) -> Reception | None:
        """Ask each device at its usual speed first, and analysers before adapters."""
        sources = {device: load_profile(device).source for device in DEVICES if load_profile(device).question}
        tries = [(device, baud) for device in sources for baud in self._bauds]
        tries.sort(key=lambda pair: (pair[1] != sources[pair[0]].get("baud"), "poll" not in sources[pair[0]]))
        for device, baud in tries:
            log.info(f"Asking for {device}{f' at {baud} baud' if baud else ''}.")
            heard = self._listen(port, baud, _ANSWER_WAIT_S, device)
            if heard.identity or self._ending:
                return heard
        return None

    def _listen(self, port: Transport, baud: int | None, wait_s: float, asked: str | None = None) -> Reception:
        """Wait this long for a first byte, and then until there are a few frames, or plainly will be none."""
        if baud and self._tried:
            port.set_baud(baud)
        heard, first_s, deadline_s = Reception(baud), None, time.monotonic() + wait_s
        self._tried.append(heard)
        greeted = False
        while (now_s := time.monotonic()) < deadline_s and not self._ending and len(heard.sample) < _MAX_SAMPLE_BYTES:
            if asked:
                port.offer(load_profile(asked).question.encode())
            if data := self._read_for(port, _LOOK_EVERY_S):
                first_s = first_s or now_s
                heard.sample, heard.span_s = heard.sample + data, time.monotonic() - first_s
                heard.identity = _identified(heard.sample, asked)
                is_hopeless = heard.is_noise or (asked and not heard.identity)
                deadline_s = first_s + (_ENOUGH_S if is_hopeless else self._wait_s)
            identity = heard.identity
            if identity and identity.needs_no_frames and not identity.frames:
                if not (self._may_ask and identity.greeting):
                    break
                port.offer(b"" if greeted else identity.greeting)
                greeted = True
            if identity and identity.frames >= _ENOUGH_FRAMES and now_s - (first_s or now_s) >= _ENOUGH_S:
                break
        return heard

    def _read_for(self, port: Transport, duration_s: float) -> bytes:
        data, end_s = b"", time.monotonic() + duration_s
        try:
            while (left_s := end_s - time.monotonic()) > 0 and len(data) < _MAX_SAMPLE_BYTES:
                if port.next_read_s < math.inf:
                    time.sleep(min(max(port.next_read_s - time.monotonic(), 0), left_s))
                    data += port.read()
                elif select.select([port.descriptor], (), (), left_s)[0]:
                    data += port.read()
        except PortAbsentError as error:
            self._ending = error
        return data

    def _explanation(self) -> str:
        spoke = [heard for heard in self._tried if heard.sample]
        if not spoke:
            return str(self._ending or self._silence())
        best = min(spoke, key=lambda heard: heard.is_noise)
        at = f" at {best.baud} baud" if best.baud else ""
        seen = f"{len(best.sample):,} bytes came{at}, which end in {best.sample[-_SHOWN_BYTES:]!r}."
        if not best.is_noise:
            return (
                f"{seen} They are in no format that roadwatch knows. Set the device to send rows of numbers, a row a "
                "line. If it sends seldom, listen for longer with --seconds."
            )
        if not best.baud:
            return f"{seen} They are binary, and not roadwatch's protocol. Check the port's number."
        return (
            f"{seen} They are no text at any speed tried ({', '.join(str(heard.baud) for heard in spoke)}). Look up "
            "the device's speed and framing, and give --baud, --parity or --data-bits. An RS-232 line needs an RS-232 "
            "adapter, and never the Pi's own pins."
        )

    def _silence(self) -> str:
        ask = "" if self._may_ask else " A Picarro or an ELM327 speaks only when asked: try again with --ask."
        wiring = "" if self.address.scheme else " Two computers, as an analyser and a Pi are, need a null-modem cable."
        return (
            f"Nothing came from {self.address} in {self._wait_s:g} s.{ask} "
            f"Check that the device is on, and that its output is switched on.{wiring}"
        )


def _identified(sample: bytes, asked: str | None) -> Identity | None:
    """A device's error reply to another device's request does not identify it."""
    identity = identify(sample, was_asked=bool(asked))
    return identity if not (identity and asked) or identity.frames or identity.table.get("device") == asked else None

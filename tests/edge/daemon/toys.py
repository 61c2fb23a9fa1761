"""A transport, a polled decoder and a monitor that the product has never heard of."""

import os
from urllib.parse import urlsplit

from edge.monitors import kinds
from edge.scoring.alarms import Finding, HoldOff
from edge.scoring.monitor import Bundle, LoadedModel, ModelSpec, Monitor
from edge.scoring.records import Verdict
from firmware_bridge.formats.registry import FORMATS, Format
from firmware_bridge.formats.text.decoder import TextDecoder
from firmware_bridge.frames import Channel
from firmware_bridge.transports.transport import TRANSPORTS, Transport


class DoorSwitch(Transport):
    """`door://0110` answers each `?` with its next digit."""

    def __init__(self, address, baud):
        self.descriptor, self._far_end = os.pipe()
        self._answers = list(urlsplit(address).netloc)
        os.write(self._far_end, b"door,spare\n")

    def read(self):
        return os.read(self.descriptor, 4096)

    def offer(self, data):
        if data == b"?" and self._answers:
            os.write(self._far_end, f"{self._answers.pop(0)},0\n".encode())

    def close(self):
        os.close(self.descriptor)
        os.close(self._far_end)


class AskingDecoder(TextDecoder):
    next_request_s = 0.0

    def request(self, now_s):
        self.next_request_s = now_s + 0.01
        return b"?"


class DoorVerdict(Verdict):
    open: bool

    @property
    def alarm(self):
        return self.open


class DoorOpen(Finding, kw_only=True):
    closing_event = "door_shut"

    event: str = "door_opened"
    severity: str = "urgent"
    title: str = "The cab's door is open"
    advice: str = "Shut it before you drive"


class DoorMonitor(Monitor):
    """A door that is open for one reading alone is a switch that bounces."""

    def __init__(self, spec, context):
        self.channels, self._alarms = spec.channels, context.alarms["door"]

    def score(self, readings):
        verdicts, events = [DoorVerdict(bool(value)) for value in readings.values[:, 0]], []
        for row, verdict in enumerate(verdicts):
            hold_off = HoldOff(open_after=2, spans_breaks=True)
            said = self._alarms.found("", DoorOpen(), hold_off) if verdict.open else self._alarms.passed("")
            events += [(row, event) for event in said]
        return verdicts, events


class DoorSpec(ModelSpec, frozen=True, tag="door"):
    def start(self, context):
        return DoorMonitor(self, context)


def plug_in():
    TRANSPORTS["door"] = f"{__name__}:DoorSwitch"
    FORMATS["csv"] = Format(f"{__name__}:AskingDecoder")
    kinds.NO_BUNDLE = Bundle(None, (LoadedModel(DoorSpec(name="cab", channels=(Channel("door"),)), {}),))

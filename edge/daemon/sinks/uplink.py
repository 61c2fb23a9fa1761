"""Events, clips and heartbeats to an MQTT broker, at least once.

The journal is the outbox. paho is only ever handed a few messages, and only while it is connected, since its own queue
is in memory and sends in order: a new alarm would wait behind all of it.
"""

import itertools
import logging
import math
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from edge.daemon.mqtt import (
    AT_LEAST_ONCE,
    MAX_REQUEST_BYTES,
    MESSAGE_FORMAT_VERSION,
    MqttSettings,
    Subject,
    make_client,
)
from edge.daemon.sinks.sink import Announcement, Sink
from edge.daemon.status import Status, UplinkStatus
from edge.journal.clips import ReadyClip
from edge.journal.entries import Entry, ResendRequest, with_fields
from edge.journal.writer import Journal

MAX_IN_FLIGHT = 16
"""A broker may ask for fewer. The backlog gets half, to keep room for an alarm."""
MAX_REQUEST_BYTES_A_DAY = 262_144
"""Past this, the vehicle stops listening for requests until a day has gone by."""
_REQUEST_OVERHEAD_BYTES = 256
MAX_LIVE_EVENTS = 2048
_REMEMBERED_IDS = 2 * MAX_LIVE_EVENTS
RETRY_REFUSED_S = 10.0
_HANG_UPS_TO_GIVE_UP = 2
_UNSUPPORTED_VERSION, _RETAIN_NOT_SUPPORTED = 0x84, 0x9A
_CLOSING_S = 2.0
_CLOSING_POLL_S = 0.01

log = logging.getLogger(__name__)


class Uplink(Sink):
    """The daemon's loop does the work. paho's thread only records what happened, and wakes that loop."""

    def __init__(
        self, settings: MqttSettings, vehicle: str, run: str, journal: Journal, wake: Callable[[], None]
    ) -> None:
        """Raises RoadwatchError or OSError for unusable credentials, and never for a broker that is down."""
        self._settings, self._vehicle, self._run, self._journal, self._wake = settings, vehicle, run, journal, wake
        self._live: deque[Entry] = deque(maxlen=MAX_LIVE_EVENTS)
        self._published: OrderedDict[str, None] = OrderedDict()
        self._in_flight: dict[int, Entry | ReadyClip | Subject] = {}
        self._acknowledged: deque[tuple[int, Any]] = deque()
        self._refused: deque[Entry] = deque()
        self._retry_s = 0.0
        self._refusal: str | None = None
        self._numbers = itertools.count(1)
        self._next_heartbeat_s = -math.inf
        self._rollout_state: object = None
        self._states_due: dict[Subject, bytes] = {}
        self._window = MAX_IN_FLIGHT
        self._request_bytes, self._requests_since_s = 0, time.monotonic()
        self._is_subscribing = self._is_subscribed = False
        self._failed_subscriptions = self._delivered = 0
        self._connected = self._presence_due = self._backlog_may_remain = self._leaving = False
        self._problem: str | None = None
        self._is_sending_clip = False
        self._version_5, self._retains = True, settings.retain
        self._connect()

    def take_events(self, announcements: Sequence[Announcement]) -> None:
        """New events go ahead of the backlog. While offline, one that is on the disk just joins that backlog."""
        self._live += (entry for _, entry, at_risk in announcements if self._connected or at_risk)
        self.catch_up()

    def catch_up(self) -> None:
        """Take in acknowledgements, and publish what there is now room for."""
        # An acknowledgement can come before `publish` returns. It waits here until its message has been noted.
        while self._acknowledged:
            self._take_answer(*self._acknowledged.popleft())
        if self._needs_new_client and not self._leaving:
            self._connect()
        if not self._connected:
            return
        if self._presence_due:
            self._presence_due, self._next_heartbeat_s = False, -math.inf
            self._states_due = {"presence": self._presence(online=True)}
        for subject in list(self._states_due):
            if len(self._in_flight) < self._window and subject not in self._in_flight.values():
                self._publish(subject, self._states_due.pop(subject))
        if not self._refused or time.monotonic() >= self._retry_s:
            self._publish_from_journal()

    def _publish_from_journal(self) -> None:
        for urgent in (self._refused, self._live):
            while urgent and len(self._in_flight) < self._window:
                self._publish_event(urgent.popleft())
        outbox, resends = self._journal.outbox, self._journal.resends
        while (outbox or resends) and 2 * len(self._in_flight) < self._window:
            if not outbox:
                self._published.pop(resends[0].message_id, None)
            self._publish_event((outbox or resends).popleft())
            self._backlog_may_remain = True
        if self._backlog_may_remain and not outbox:
            self._backlog_may_remain = False
            self._journal.fetch_unsent()
        clip = self._journal.clips.ready
        if clip and clip.delivered is None and not (self._in_flight or self._journal.has_backlog):
            self._is_sending_clip = True  # A broker can hang up before `publish` returns.
            self._publish("clips", clip.message, clip)

    def tick(self, status: Status, now_s: float) -> None:
        if (rollout_state := _rollout_state(status)) != self._rollout_state:
            self._rollout_state, self._next_heartbeat_s = rollout_state, -math.inf
        self._backlog_may_remain |= self._journal.health.backlog > 0
        self.catch_up()
        if self._connected and now_s >= self._next_heartbeat_s:
            self._next_heartbeat_s = now_s + self._settings.heartbeat_s
            self._states_due["heartbeat"] = self._heartbeat(status)
            self.catch_up()
        if now_s - self._requests_since_s > 86_400:
            self._request_bytes, self._requests_since_s, self._failed_subscriptions = 0, now_s, 0
            self._subscribe()

    def describe(self, status: Status) -> None:
        problem, protocol = self._problem or self._refusal, "5" if self._version_5 else "3.1.1"
        status.uplink = UplinkStatus(self._settings.address, self._connected, self._delivered, problem, protocol)

    def close(self, status: Status) -> None:
        """Give the last events a moment to leave. Those that do not are in the outbox for the next start."""
        deadline_s = time.monotonic() + _CLOSING_S
        if self._connected:
            self._presence_due = False
            # The office goes by the last heartbeat for as long as the vehicle is parked.
            goodbye = self._presence(online=False, reason="stopped")
            self._states_due = {"heartbeat": self._heartbeat(status), "presence": goodbye}
            self.catch_up()
        while (
            self._connected
            and ((self._live and not self._refused) or self._in_flight or self._journal.clips.ready)
            and time.monotonic() < deadline_s
        ):
            time.sleep(_CLOSING_POLL_S)
            self.catch_up()
        # If the goodbye has not arrived, the broker is left to send the will.
        if "presence" not in (*self._in_flight.values(), *self._states_due):
            self._leaving = True
            self._client.disconnect()
        while self._connected and time.monotonic() < deadline_s:  # paho's thread may be stuck, so it is not joined.
            time.sleep(_CLOSING_POLL_S)

    def _connect(self) -> None:
        """A client speaks one version with one will, so a broker that wants otherwise needs another."""
        for message in self._in_flight.values():
            if isinstance(message, Entry):
                self._send_again(message)
            elif isinstance(message, ReadyClip):
                self._journal.mark_tried(message, delivered=False)
        self._in_flight.clear()
        self._needs_new_client = self._was_answered = False
        self._is_sending_clip = self._is_subscribing = self._is_subscribed = False
        self._hang_ups = 0
        settings = self._settings
        client = self._client = make_client(settings, f"roadwatch-{self._vehicle}", version_5=self._version_5)
        will = self._presence(online=False, reason="connection lost")
        client.will_set(settings.topic(self._vehicle, "presence"), will, AT_LEAST_ONCE, self._retains)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_publish = self._on_disconnect, self._on_publish
        client.on_subscribe, client.on_message = self._on_subscribe, self._on_message
        client.loop_start()

    def _take_answer(self, mid: int, reason: Any) -> None:
        """Only MQTT 5 can say no. Under 3.1.1, a message that the broker's rules forbid is acknowledged too."""
        message = self._in_flight.pop(mid, None)
        if isinstance(message, ReadyClip):
            self._is_sending_clip = False
            self._journal.mark_tried(message, delivered=not reason.is_failure)
        if reason.is_failure:
            refusal = f"it refuses this vehicle's messages ({reason}). Check its access rules"
            if refusal != self._refusal:
                log.warning(f"Broker {self._settings.address}: {refusal}. Events wait in the journal.")
            self._refusal = refusal
            if isinstance(message, Entry):
                self._send_again(message)
                self._retry_s = time.monotonic() + RETRY_REFUSED_S
        elif isinstance(message, Entry):
            self._delivered, self._refusal = self._delivered + 1, None
            self._journal.mark_delivered(message)
        elif not self._refused:
            self._refusal = None

    def _send_again(self, entry: Entry) -> None:
        self._published.pop(entry.message_id, None)
        self._refused.append(entry)

    def _publish_event(self, entry: Entry) -> None:
        if entry.message_id in self._published:  # An event can come both live and from the outbox.
            return
        self._published[entry.message_id] = None
        if len(self._published) > _REMEMBERED_IDS:
            self._published.popitem(last=False)
        message = with_fields(
            entry.record,
            format_version=MESSAGE_FORMAT_VERSION,
            vehicle=self._vehicle,
            message_id=entry.message_id,
            **msgspec.to_builtins(entry.stamp),
            **({"installation": entry.installation, "number": entry.number} if entry.durable else {"durable": False}),
        )
        self._publish("events", message, entry)

    def _heartbeat(self, status: Status) -> bytes:
        common = {"type": "heartbeat", "vehicle": self._vehicle, "message_id": self._state_id()}
        return with_fields(msgspec.json.encode(status), **common)

    def _publish(self, subject: Subject, message: bytes, stored: Entry | ReadyClip | None = None) -> None:
        """Only presence and heartbeats are retained. If the connection has just gone, paho sends on the next one."""
        topic, retain = self._settings.topic(self._vehicle, subject), self._retains and not stored
        self._in_flight[self._client.publish(topic, message, AT_LEAST_ONCE, retain).mid] = stored or subject

    def _presence(self, **fields: object) -> bytes:
        common = {"format_version": MESSAGE_FORMAT_VERSION, "vehicle": self._vehicle, "message_id": self._state_id()}
        return msgspec.json.encode({"type": "presence", **fields, **common})

    def _state_id(self) -> str:
        return f"{self._run}-state-{next(self._numbers)}"

    def _subscribe(self) -> None:
        """Some brokers hang up on a subscription that they forbid, which must not keep alarms from leaving."""
        may_listen = self._request_bytes < MAX_REQUEST_BYTES_A_DAY and self._failed_subscriptions < _HANG_UPS_TO_GIVE_UP
        if self._connected and may_listen and not self._is_subscribed:
            self._is_subscribing = self._is_subscribed = True
            self._client.subscribe(self._settings.topic(self._vehicle, "resend"))

    # All below runs on paho's thread.

    def _on_connect(self, _client: object, _data: object, _flags: object, reason: Any, properties: object) -> None:
        self._was_answered, self._hang_ups = True, 0
        if reason == _UNSUPPORTED_VERSION and self._version_5:
            self._replace_client(version_5=False, retains=self._retains)
        elif reason == _RETAIN_NOT_SUPPORTED and self._retains:
            self._replace_client(version_5=True, retains=False)
        elif reason.is_failure:
            self._report(f"it refuses this vehicle ({reason}). Check the credentials")
        if reason.is_failure:
            return
        log.info(f"Connected to the broker at {self._settings.address}.")
        self._window = min(getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT), MAX_IN_FLIGHT)
        self._problem, self._presence_due, self._backlog_may_remain, self._connected = None, True, True, True
        self._subscribe()
        self._wake()

    def _on_subscribe(self, *_: object) -> None:
        self._is_subscribing, self._failed_subscriptions = False, 0

    def _on_message(self, client: Any, _data: object, message: Any) -> None:
        self._request_bytes += len(message.payload) + _REQUEST_OVERHEAD_BYTES
        if self._request_bytes >= MAX_REQUEST_BYTES_A_DAY:
            self._is_subscribed = False
            client.unsubscribe(message.topic)
            return
        with suppress(ValueError, RecursionError):
            self._journal.resend(msgspec.json.decode(message.payload[:MAX_REQUEST_BYTES], type=ResendRequest))

    def _on_connect_fail(self, _client: object, _data: object) -> None:
        self._report(f"it cannot be reached ({sys.exception()})")  # paho calls this while it handles the error.

    def _on_disconnect(self, client: object, *_: object) -> None:
        if client is not self._client or self._needs_new_client:
            return
        self._hang_ups += not self._was_answered
        self._failed_subscriptions += self._is_subscribing
        self._connected = self._was_answered = self._is_subscribing = self._is_subscribed = False
        if self._hang_ups >= _HANG_UPS_TO_GIVE_UP:  # Some old brokers just hang up on a version that is new.
            self._replace_client(version_5=not self._version_5, retains=self._retains)
        elif not self._leaving and self._is_sending_clip:
            # Some brokers hang up on a message that they forbid, and paho would send it again ahead of every alarm.
            self._replace_client(version_5=self._version_5, retains=self._retains)
        elif not self._leaving:
            hint = ". If the broker forbids retained messages, set `retain = false`" * (self._retains > self._version_5)
            self._report(self._problem or f"the connection was lost{hint}")

    def _replace_client(self, *, version_5: bool, retains: bool) -> None:
        old_client, self._version_5, self._retains = self._client, version_5, retains
        self._needs_new_client = True
        old_client.disconnect()
        self._wake()

    def _on_publish(self, _client: object, _data: object, mid: int, reason: object, _properties: object) -> None:
        self._acknowledged.append((mid, reason))
        self._wake()

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning(f"Broker {self._settings.address}: {problem}. Events wait in the journal.")
        self._problem = problem


def _rollout_state(status: Status) -> object:
    """Return the parts of a status that a rollout waits for. A change in them sends a heartbeat at once."""
    update = status.update
    if update is None:
        return status.bundle
    phases = [trial.phase for trial in update.trials]
    return status.bundle, update.proven, update.rejections, phases, update.check and update.check.reason

"""Listening to a fleet's broker. A message is acknowledged only once it is on the disk.

One thread does it all, so an acknowledgement can never go out on a later connection, where its number would stand for
another message.
"""

import logging
import math
import select
import socket
import sqlite3
import threading
import time
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode

from edge.daemon.mqtt import AT_LEAST_ONCE, MqttSettings, Subject, make_client, vehicle_of
from export.fleet.database import Reports, advice_on, is_disk_trouble
from export.fleet.intake import Intake
from export.fleet.reports import MAX_MESSAGE_BYTES, Message
from export.fleet.resending import Resender
from firmware_bridge.errors import RoadwatchError

QOS: dict[Subject, int] = {"events": AT_LEAST_ONCE, "clips": AT_LEAST_ONCE, "heartbeat": 0, "presence": 0}
"""Queued heartbeats would crowd events out of the broker while we are down, and it retains the last one anyway."""
MAX_BATCH = 500
SETTLED_AFTER_S = 1.0
"""A broker does not say when its backlog ends, so the collector takes this long with few messages as the end."""
_FEW_MESSAGES = 10
CONNECT_TIMEOUT_S = 15.0
_POLL_S = 0.1
_GATHER_S = 0.002
"""The collector waits this long for another message, so that several messages share one sync to disk."""
_RETRY_S = 1.0
_SWEEP_EVERY_S = 10.0
_HANG_UP_WITHIN_S, _LONGEST_PAUSE_S = 2.0, 3600.0

log = logging.getLogger(__name__)


class Collector:
    def __init__(self, settings: MqttSettings, reports: Reports) -> None:
        """Raises RoadwatchError or OSError for unusable credentials."""
        self._settings, self._db, self._intake = settings, reports.connection, Intake(reports)
        self._reports, self._resender, self._retains = reports, Resender(), settings.retain
        self._asked_s = self._ask_from_s = self._next_sweep_s = -math.inf
        self._pause_s = 0.0
        (client_id,) = self._db.execute("SELECT client_id FROM collector").fetchone()
        client = self._client = make_client(settings, client_id, clean_session=False)
        client.manual_ack_set(True)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        self._batch: list[Message] = []
        self._unacknowledged: list[int] = []
        self._subscribed = False
        self._quiet_since_s, self._messages_since_quiet, self._is_idle = 0.0, 0, False
        self._problem: str | None = None
        self._stop = threading.Event()
        self.stored = 0

    def run(self, *, once: bool) -> None:
        """Collect until `stop` is called or, with `once`, until the broker has sent all that it kept.

        Raises RoadwatchError or OSError. Only with `once` does a broker that is down count as an error.
        """
        while not self._stop.is_set():
            problem = self._listen(once=once)
            if problem and once:
                raise RoadwatchError(f"Broker {self._settings.address}: {problem}.")
            if not problem:
                return
            if problem != self._problem:
                log.warning(f"Broker {self._settings.address}: {problem}.")
            self._note_health(problem)
            self._stop.wait(_RETRY_S)

    def stop(self, *_: object) -> None:
        """End `run`. The arguments are ignored, so that this method can be a signal handler."""
        self._stop.set()

    def _note_health(self, problem: str | None) -> None:
        """The fleet's pages show this, so that a quiet fleet can be told from a dead collector or broker."""
        self._problem = problem
        with suppress(sqlite3.Error):  # The pages then say that the collector has stopped, which is near enough.
            self._db.execute("UPDATE collector SET alive = ?, problem = ?", (time.time(), problem))

    def _listen(self, *, once: bool) -> str | None:
        """Collect over one connection. Returns the problem that ended it, or None if the collector ended it."""
        self._subscribed, deadline_s = False, time.monotonic() + CONNECT_TIMEOUT_S
        try:
            self._client.reconnect()
            connection: Any = self._client.socket()
            # The broker waits for our acknowledgements, and TCP would hold such small packets back.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._stop.is_set() and not (once and self._has_all()):
                if not self._subscribed and time.monotonic() > deadline_s:
                    return "it does not answer"
                if not self._take_batch():
                    self._note_hang_up()
                    return "the connection was lost. If that goes on, see whether a second collector has these reports"
        except _RefusedError as error:
            return str(error)
        except OSError as error:
            return f"it cannot be reached ({error})"
        except sqlite3.Error as error:
            if once or not is_disk_trouble(error):
                raise
            return f"its messages cannot be stored ({error}). {advice_on(error).rstrip('.')}"
        finally:
            self._client.disconnect()
        return None

    def _has_all(self) -> bool:
        now_s = time.monotonic()
        has_asked = self._resender.is_idle or now_s < self._ask_from_s
        is_quiet = self._is_idle and now_s - max(self._quiet_since_s, self._asked_s) > SETTLED_AFTER_S
        return self._subscribed and has_asked and is_quiet

    def _ask_for_lost_events(self, now_s: float) -> None:
        """A request is retained, so that it waits for a vehicle that is parked."""
        for vehicle, request in self._resender.requests(now_s) if now_s >= self._ask_from_s else ():
            if request or self._retains:
                self._client.publish(self._settings.topic(vehicle, "resend"), request, retain=self._retains)
                self._asked_s = now_s

    def _note_hang_up(self) -> None:
        """Some brokers hang up on a message that is retained, or that they forbid. Collecting must go on."""
        if (now_s := time.monotonic()) - self._asked_s < _HANG_UP_WITHIN_S:
            self._retains = self._settings.retain and not self._retains
            self._ask_from_s, self._pause_s = now_s + self._pause_s, min(2 * self._pause_s + 1, _LONGEST_PAUSE_S)

    def _take_batch(self) -> bool:
        """Store all that has come, and acknowledge it. Returns whether the connection still stands."""
        client = self._client
        outcome = client.loop(_POLL_S)
        while outcome == MQTTErrorCode.MQTT_ERR_SUCCESS and len(self._batch) < MAX_BATCH and _has_more(client.socket()):
            outcome = client.loop_read()
        batch, unacknowledged, self._batch, self._unacknowledged = self._batch, self._unacknowledged, [], []
        if batch:
            self._resender.see(self._intake.store(batch), time.monotonic())
            self.stored += len(batch)
        kept = len(unacknowledged) + sum(message.retained for message in batch)
        self._is_idle, self._messages_since_quiet = not kept, self._messages_since_quiet + kept
        if self._messages_since_quiet > _FEW_MESSAGES:
            self._quiet_since_s, self._messages_since_quiet = time.monotonic(), 0
        if outcome != MQTTErrorCode.MQTT_ERR_SUCCESS:
            return False
        for number in unacknowledged:
            client.ack(number, AT_LEAST_ONCE)
        self._ask_for_lost_events(now_s := time.monotonic())
        if now_s >= self._next_sweep_s:
            self._next_sweep_s = now_s + _SWEEP_EVERY_S
            self._reports.sweep(time.time())
            self._note_health(None)
        return True

    def _on_connect(self, client: Client, _data: object, _flags: object, reason: Any, _properties: object) -> None:
        if reason.is_failure:
            raise _RefusedError(f"it refuses this client ({reason}). Check the credentials")
        client.subscribe([(self._settings.topic("+", subject), qos) for subject, qos in QOS.items()])

    def _on_subscribe(self, _client: object, _data: object, _mid: int, reasons: Any, _properties: object) -> None:
        if any(reason.is_failure for reason in reasons):
            raise _RefusedError(f"it does not let this client read {self._settings.topic_prefix}/#")
        self._quiet_since_s, self._subscribed = time.monotonic(), True
        self._note_health(None)
        log.info(f"Collecting from {self._settings.address}.")

    def _on_message(self, _client: object, _data: object, message: MQTTMessage) -> None:
        if message.qos:
            self._unacknowledged.append(message.mid)
        if message.payload:  # An empty payload only clears the message that the broker retained.
            topic, payload = message.topic, bytes(message.payload[: MAX_MESSAGE_BYTES + 1])
            subject = topic.rpartition("/")[2]
            self._batch.append(Message(vehicle_of(topic), subject, payload, message.retain, time.time()))


class _RefusedError(Exception):
    pass


def _has_more(connection: Any) -> bool:
    is_decrypted = hasattr(connection, "pending") and connection.pending()
    return bool(is_decrypted or (connection and select.select([connection], (), (), _GATHER_S)[0]))

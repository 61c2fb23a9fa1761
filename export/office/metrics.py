"""The fleet's state, for Prometheus."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from export.fleet.overview import NEEDS
from export.fleet.views import FleetView


def metrics_text(view: FleetView, failing_routes: int) -> bytes:
    alarms = Counter((alarm.vehicle, alarm.severity or "service") for alarm in view.alarms)
    releases = {(each.row.version,): len(each.running) for each in view.releases}
    expiries = {(role,): when for role, when in view.expires.items()}
    gauges: tuple[tuple[str, str, list[str], Mapping[Any, float]], ...] = (
        ("vehicles", "Vehicles, by what they need.", ["need"], {(need,): view.needs[need] for need in NEEDS}),
        ("open_alarms", "Open alarms to act on.", ["vehicle", "severity"], alarms),
        ("release_vehicles", "Vehicles that run a release.", ["release"], releases),
        ("collecting", "1 while the collector hears the broker.", [], {(): view.is_collecting}),
        ("failing_routes", "Routes whose last message failed.", [], {(): failing_routes}),
        ("last_message_timestamp_seconds", "When a vehicle was last heard.", [], {(): view.last_message or 0}),
        ("expiry_timestamp_seconds", "When the repository's signatures expire.", ["role"], expiries),
    )
    registry = CollectorRegistry()
    for name, meaning, labels, values in gauges:
        gauge = Gauge(f"roadwatch_{name}", meaning, labels, registry=registry)
        for key, value in values.items():
            (gauge.labels(*key) if labels else gauge).set(value)
    return generate_latest(registry)

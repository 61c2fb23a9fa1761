"""The fleet's state, for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from export.fleet.overview import NEEDS
from export.fleet.views import FleetView


def metrics_text(view: FleetView, failing_routes: int) -> bytes:
    return generate_latest(_Gauges(view, failing_routes))


class _Gauges(Collector):
    def __init__(self, view: FleetView, failing_routes: int) -> None:
        self._view, self._failing_routes = view, failing_routes

    def collect(self) -> Iterator[Metric]:
        view = self._view
        alarms = Counter((alarm.vehicle, alarm.severity or "service") for alarm in view.alarms)
        releases = {(each.row.version,): len(each.running) for each in view.releases}
        expiries = {(role,): when for role, when in view.expires.items()}
        gauges: tuple[tuple[str, str, list[str], Mapping[Any, float]], ...] = (
            ("vehicles", "Vehicles, by what they need.", ["need"], {(need,): view.needs[need] for need in NEEDS}),
            ("open_alarms", "Open alarms to act on.", ["vehicle", "severity"], alarms),
            ("release_vehicles", "Vehicles that run a release.", ["release"], releases),
            ("collecting", "1 while the collector hears the broker.", [], {(): view.is_collecting}),
            ("failing_routes", "Routes whose last message failed.", [], {(): self._failing_routes}),
            ("last_message_timestamp_seconds", "When a vehicle was last heard.", [], {(): view.last_message or 0}),
            ("expiry_timestamp_seconds", "When the repository's signatures expire.", ["role"], expiries),
        )
        for name, meaning, labels, values in gauges:
            gauge = GaugeMetricFamily(f"roadwatch_{name}", meaning, labels=labels)
            for key, value in values.items():
                gauge.add_metric(key, value)
            yield gauge

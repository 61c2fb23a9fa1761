"""Wiring a scenario's emulated devices to a real daemon process, and collecting what that says."""

import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from edge.bench.scenario import Scenario, ScenarioSource
from edge.daemon.status import Status, current_status
from edge.scoring.facts import SourceFacts
from edge.scoring.records import FrameRecord
from edge.system.state import StateFolder
from edge.system.toml_text import toml_pairs
from firmware_bridge.emulator.device import Device
from firmware_bridge.emulator.faults import OUTAGES
from firmware_bridge.emulator.instrument import make_instrument
from firmware_bridge.emulator.listener import Listener
from firmware_bridge.emulator.pace import Pace
from firmware_bridge.emulator.player import Emulator
from firmware_bridge.emulator.ports import Terminal
from firmware_bridge.emulator.simulation import DRIVE_START_S, write_healthy_log
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.profiles import CAN_BUS

HANG_S = 120.0
"""A daemon that takes no frame for this long, outside an outage, has hung."""

_POLL_S = 0.1
_QUIET_S = 0.5
_CLOCK_ROUNDING_S = 0.0005
_FRAME_FIELDS = {"type", *FrameRecord.__struct_fields__}


@dataclass(frozen=True)
class SeenEvent:
    at_s: float
    """This is in the stream's time."""
    record: dict[str, Any]


@dataclass
class Observed:
    """All that a run of the daemon showed."""

    status: Status
    failure: str | None
    """This says why the daemon did not run to the end and stop cleanly."""
    log: str
    events: list[SeenEvent] = field(default_factory=list)
    verdicts: Counter[str] = field(default_factory=Counter)
    unknown_verdicts: Counter[str] = field(default_factory=Counter)


def run_scenario(scenario: Scenario, bundle: Path | None, memory_budget_mib: float, folder: Path) -> Observed:
    """Play the scenario as fast as the daemon reads, with all files in `folder`. Raises RoadwatchError or OSError."""
    wiring = {}
    for index, name in enumerate(scenario.sources):
        device = _device(scenario, name, scenario.seed + index, folder / f"source-{index}.csv")
        wiring[name] = _line_for(device, folder / f"port-{index}"), device
    state = StateFolder.at(folder / "state")
    config = {"vehicle": "bench", "state": state.path, "bundle": bundle, "memory_budget_mib": memory_budget_mib}

    command = [sys.executable, "-m", "edge", "run", "--config", str(folder / "config.toml"), "--print"]
    hang_s = HANG_S + sum(fault.for_s or 0 for fault in scenario.faults if fault.kind in OUTAGES)
    with (
        Emulator(dict(wiring.values()), Pace(rate_hz=0)) as emulator,
        (folder / "records.jsonl").open("w+b") as records,
        (folder / "daemon.log").open("w+", errors="replace") as log,
    ):
        sources = {name: _settings(scenario.sources[name], *wiring[name]) for name in wiring}
        (folder / "config.toml").write_text("\n".join(toml_pairs(config | {"sources": sources})), encoding="utf-8")
        daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=records, stderr=log, cwd=folder)
        try:
            with emulator.playing() as played:
                failure = _watch(daemon, emulator, played, hang_s)
                if not failure and any(isinstance(line, Listener) for line, _ in wiring.values()):
                    _wait_for_last_frames(state)
                failure = failure or _stop(daemon)
        finally:
            daemon.kill()
            daemon.wait()
        log.seek(0)
        observed = Observed(Status() if failure else current_status(state), failure, log.read())
        records.seek(0)
        # A CAN adapter has no date, so its frames count from the time of the first.
        starts_s = {name: DRIVE_START_S for name, source in scenario.sources.items() if source.device != CAN_BUS}
        for record in map(msgspec.json.decode, () if failure else records):
            start_s = starts_s.setdefault(record["source"], record["time"]) if record["seq"] is not None else 0.0
            _add_record(record, observed, start_s, emulator.outage_moments)
    return observed


def _device(scenario: Scenario, name: str, seed: int, simulated_log: Path) -> Device:
    source, duration_s = scenario.sources[name], scenario.duration_s or float("inf")
    if source.simulate:
        write_healthy_log(simulated_log, source.simulate, duration_s, seed)
    return Device(
        source.logs or [simulated_log],
        None if source.device else source.format,
        [fault for fault in scenario.faults if fault.source in (name, None)],
        seed,
        duration_s=duration_s,
        start_s=DRIVE_START_S,
        untimed_rate_hz=source.rate_hz,
        options=msgspec.structs.replace(source, columns=()) if source.device else source,
        instrument=make_instrument(source.device, source.columns) if source.device else None,
    )


def _line_for(device: Device, link: Path) -> Terminal | Listener:
    is_on_a_network = device.instrument and device.instrument.scheme in ("tcp", "mqtt")
    return Listener("127.0.0.1", 0) if is_on_a_network else Terminal(link)


def _settings(source: ScenarioSource, line: Terminal | Listener, device: Device) -> dict[str, Any]:
    """Return a source's config. Its read options are left out, since they describe its logs and not what is sent."""
    keys = {"stale_after_s", "blind_after_s", *SourceFacts.__struct_fields__} - set(ReadOptions.__struct_fields__)
    keys |= {"dbc", "signals", "addresses"}  # A bus's frames are sent as they are.
    settings = {key: msgspec.to_builtins(getattr(source, key)) for key in keys}
    place = f"{line.host}:{line.port}" if isinstance(line, Listener) else line.link.absolute()
    if not (instrument := device.instrument):
        return {"port": place, "format": source.format, **settings}
    port = f"{instrument.scheme}://{place}" if instrument.scheme else place
    return {"port": port, "device": source.device, "columns": instrument.settings.get("columns"), **settings}


def _watch(daemon: subprocess.Popen[bytes], emulator: Emulator, played: Future[None], hang_s: float) -> str | None:
    """Wait until the daemon has taken every byte, or else say why it has not."""
    frames_sent, moved_s = 0, time.monotonic()
    while not wait([played], _POLL_S).done and daemon.poll() is None:
        if emulator.frames_sent != frames_sent:
            frames_sent, moved_s = emulator.frames_sent, time.monotonic()
        elif time.monotonic() - moved_s > hang_s:
            return f"it took no frame for {hang_s:g} s"
    return None if daemon.poll() is None else f"it ended early, with status {daemon.returncode}"


def _wait_for_last_frames(state: StateFolder) -> None:
    """A socket does not show when its reader has taken the last byte, so wait until the daemon has gone quiet."""
    sent_s = time.monotonic()
    while (status := current_status(state)).daemon == "running" and time.monotonic() - sent_s < HANG_S:
        ages_s = [source.age_s for source in status.sources.values() if source.age_s is not None]
        if (status.monotonic_s or 0) > sent_s + _QUIET_S and min(ages_s, default=_QUIET_S) >= _QUIET_S:
            return
        time.sleep(_POLL_S)


def _stop(daemon: subprocess.Popen[bytes]) -> str | None:
    daemon.terminate()
    try:
        return f"it ended with status {daemon.returncode}" if daemon.wait(HANG_S) else None
    except subprocess.TimeoutExpired:
        return f"it did not stop within {HANG_S:g} s of SIGTERM"


def _add_record(
    record: dict[str, Any], observed: Observed, start_s: float, outage_moments: list[tuple[float, float]]
) -> None:
    if record["type"] == "event":
        observed.events.append(SeenEvent(_stream_time_s(record, start_s, outage_moments), record))
        return
    for monitor in record.keys() - _FRAME_FIELDS:
        observed.verdicts[monitor] += 1
        observed.unknown_verdicts[monitor] += "reason" in record[monitor]


def _stream_time_s(event: dict[str, Any], start_s: float, outage_moments: list[tuple[float, float]]) -> float:
    """Return an event's time in the stream. One with no frame counts real seconds from an outage's start or end."""
    time_s: float = event["time"] or 0.0
    if event["seq"] is not None:
        return round(time_s - start_s, 3)
    before = [(wall_s, at_s) for wall_s, at_s in outage_moments if wall_s <= time_s + _CLOCK_ROUNDING_S]
    wall_s, at_s = before[-1] if before else (time_s, 0.0)
    return at_s + round(max(time_s - wall_s, 0), 3)

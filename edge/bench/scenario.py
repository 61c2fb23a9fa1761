"""A scenario file: sources, a timeline of faults, and what the daemon must make of them."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from edge.scoring.facts import SourceFacts
from edge.system.toml_files import load_toml, suggestion
from firmware_bridge.emulator.device import usual_device
from firmware_bridge.emulator.faults import InjectedFault, Seconds
from firmware_bridge.emulator.pace import UNTIMED_RATE_HZ
from firmware_bridge.emulator.simulation import SimulatedDevice
from firmware_bridge.emulator.writers import WrittenFormat
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.profiles import DeviceName

SCENARIO_FORMAT_VERSION = 1
MAX_SIMULATED_S = 86_400
SHIPPED = Path(__file__).with_name("scenarios")
ALL_SHIPPED = "all"

Count = Annotated[int, msgspec.Meta(ge=0)]

EventName = Literal[
    "plume_started", "plume", "fault_raised", "fault_cleared", "fault_pending", "sensor_lost", "sensor_back",
    "air_check", "trip_ended", "trouble_code", "trouble_code_cleared", "trouble_update",
    "source_lost", "source_blind", "source_back", "source_problem", "source_problem_cleared",
    "relearning", "journal_set_aside",
]  # fmt: skip


class ScenarioSource(SourceFacts, frozen=True, kw_only=True):
    """Where a source's healthy frames come from, and the vehicle's facts about it."""

    simulate: SimulatedDevice | None = None
    logs: tuple[Path, ...] = ()
    format: WrittenFormat = "binary"
    device: DeviceName | None = None
    """It is played in place of a format. `columns` are then those that it sends."""
    rate_hz: Annotated[float, msgspec.Meta(ge=1e-6, le=1000)] = UNTIMED_RATE_HZ
    """For logs with no time of their own, such as a workshop table."""
    stale_after_s: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 3600.0
    """In real time. By default it is so long that a busy machine cannot make a source look silent."""
    blind_after_s: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 3600.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.simulate) == bool(self.logs):
            raise ValueError("give either `simulate` or `logs`")


class SourceFault(InjectedFault, frozen=True, kw_only=True):
    source: str | None = None


class ExpectedEvent(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An event with these fields must come in a window of the stream's time."""

    event: EventName
    source: str | None = None
    monitor: str | None = None
    sensor: str | None = None
    level: str | None = None
    rule: str | None = None
    spn: int | None = None
    after_s: Seconds = 0.0
    within_s: Seconds | None = None


class ExpectedCount(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One of the counts in a source's status must end in a range."""

    count: Literal["frames", "corrupt", "lost", "repeated", "restarts"]
    source: str | None = None
    at_least: Count = 0
    at_most: Count | None = None


class Expectations(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    monitors: tuple[str, ...] = ()
    """Each must judge most of its frames, so that silence from an absent model is not taken for health."""
    events: tuple[ExpectedEvent, ...] = ()
    counts: tuple[ExpectedCount, ...] = ()
    no_other_alarm: bool = True


class Scenario(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int = SCENARIO_FORMAT_VERSION
    description: str = ""
    bundle: Path | None = None
    duration_s: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    seed: Count = 0
    sources: Annotated[dict[str, ScenarioSource], msgspec.Meta(min_length=1)]
    faults: tuple[SourceFault, ...] = ()
    expect: Expectations = Expectations()

    def __post_init__(self) -> None:
        simulated = any(source.simulate for source in self.sources.values())
        if simulated and (self.duration_s is None or self.duration_s > MAX_SIMULATED_S):
            raise ValueError(f"a simulated source needs a `duration_s`, of at most {MAX_SIMULATED_S:,}")
        if self.duration_s and any(fault.at_s >= self.duration_s for fault in self.faults):
            raise ValueError("a fault begins after `duration_s`, and would never happen")
        needed = [fault.source for fault in self.faults] + [count.source for count in self.expect.counts]
        if None in needed and len(self.sources) > 1:
            raise ValueError("with several sources, each fault and each count needs a `source`")
        for name in [*needed, *(event.source for event in self.expect.events)]:
            if name is not None and name not in self.sources:
                raise ValueError(f"there is no source `{name}`. {suggestion(name, self.sources)}")


def shipped_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def find_scenarios(given: str) -> list[Path]:
    """A file, the files in a folder, a shipped scenario by name, or all of those. Raises RoadwatchError."""
    path, shipped = Path(given), shipped_scenarios()
    if path.is_file():
        return [path]
    if path.is_dir() and (files := sorted(path.glob("*.toml"))):
        return files
    if given in (*shipped, ALL_SHIPPED):
        return [shipped[given]] if given in shipped else list(shipped.values())
    raise RoadwatchError(
        f"{given} is not a scenario file, a folder of them, or a shipped scenario. "
        + suggestion(given, [*shipped, ALL_SHIPPED])
    )


def load_scenario(path: Path) -> Scenario:
    """Raises RoadwatchError, or OSError."""
    scenario = load_toml(path, Scenario)
    sources = {
        name: msgspec.structs.replace(source.in_folder(path.parent), device=source.device or usual_device(source.logs))
        for name, source in scenario.sources.items()
    }
    return msgspec.structs.replace(scenario, sources=sources)

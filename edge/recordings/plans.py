"""A read plan as a user is shown it: as the config that states it."""

from typing import Any

from edge.system.toml_text import toml_pairs
from firmware_bridge.channels import heading_of
from firmware_bridge.formats.text.header import header_of
from firmware_bridge.formats.zones import zone_named
from firmware_bridge.frames import Channel, Layout
from firmware_bridge.plan import Column, ReadPlan, TimePlan


def config_of(layout: Layout, plan: ReadPlan) -> dict[str, Any]:
    """The keys of a `[sources.NAME]` table that give this plan."""
    table: dict[str, Any] = {"format": layout.format}
    if layout.preamble:
        headings = list(map(heading_of, header_of(layout.preamble).columns))
        table |= {"separator": plan.separator, "columns": headings, "decimal": plan.decimal}
    if time := plan.time:
        table["time_column"] = None if time.columns.clock_parts else plan.columns[time.columns.time].name
        table["time_unit"] = time.unit if time.form == "count" else None
        table["timezone"] = time.zone if time.needs_zone and zone_named(time.zone or "") else None
        table["date_order"] = time.date_order
    table |= {"missing": plan.missing, "sparse": plan.sparse, "vehicle_column": plan.vehicle_column}
    return {key: value for key, value in table.items() if value}


def notes_on(plan: ReadPlan) -> list[str]:
    """Describe the parts of a plan that no config key states."""
    notes = [f"Left in doubt: {plan.problem}."] if plan.problem else []
    if plan.wind_column:
        notes.append(f"{plan.wind_column} is the wind's. If it is the vehicle's, map it as the channel `speed`.")
    return notes


def config_lines(layout: Layout, plan: ReadPlan) -> list[str]:
    return [*(f"# {note}" for note in notes_on(plan)), *toml_pairs(config_of(layout, plan))]


def describe_time(time: TimePlan, columns: tuple[Column, ...]) -> str:
    """Where the times come from, and their zone."""
    headings = (heading_of(Channel(columns[at].name, columns[at].unit)) for at in time.columns.indices())
    if time.needs_zone and not time.origin:
        zone = f"in {time.zone}" if time.zone else "with no zone, so taken as UTC"
    else:
        zone = "given as a number" if time.form == "count" else "with its own zone"
    return f"{' and '.join(map(repr, headings))}, {zone}"

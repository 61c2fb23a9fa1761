"""Which columns of a log are sensors."""

import logging
import re
from collections import defaultdict

import numpy as np

from firmware_bridge.channels import POSITION, SPEED, find_columns, name_key
from firmware_bridge.frames import Channel, Floats
from training.table import Table

ANALYSER_HEALTH = tuple(map(Channel, ("CavityPressure", "CavityTemp", "EtalonTemp", "WarmBoxTemp")))
"""What a Picarro analyser says about itself. Its other columns follow the air and the road."""

_NOT_SENSORS = {
    "time or counters": (
        r"\b(nanoseconds|frac days|frac hrs|julian|epoch|timestamp|ndx|id|seq|counter|odometer|uptime)\b"
        r"|^(sys ?time|time|date|year|month|day|hour|minute|seconds?|index|row|frame|sample|no)$"
    ),
    "status codes and labels": (
        r"\b(status|flags?|diag|chk|crc|checksum|species|mpv ?position|label|class|fault)\b"
        r"|^(solenoid valves|miu valve|mode|state|gear)$"
    ),
    "the spread of another column": r" (sd|sdev|std)$",
    "position": r"^(gps|heading$|course$|hdop$|satellites$)",
}
"""Patterns for a column's name, as lower-case words."""

_COUNTER_STEP_SPREAD = 0.01

log = logging.getLogger(__name__)


def choose_sensors(table: Table) -> Table:
    """The columns to model when the user names none. Says which it leaves out, and why."""
    health = [column for column in find_columns(ANALYSER_HEALTH, table.channels) if column is not None]
    if len(health) == len(ANALYSER_HEALTH):
        log.info("This is an analyser's log, so the model watches its own health. Name other columns with --columns.")
        return table.columns(health)
    positions = find_columns([channel for channel in POSITION if channel != SPEED], table.channels)
    kept: list[int] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for column, channel in enumerate(table.channels):
        reason = "position" if column in positions else _why_not_a_sensor(channel, table, table.values[:, column])
        if reason:
            left_out[reason].append(channel.name)
        else:
            kept.append(column)
    for reason, names in left_out.items():
        log.info(f"Left out as {reason}: {', '.join(names)}.")
    return table.columns(kept)


def _why_not_a_sensor(channel: Channel, table: Table, values: Floats) -> str | None:
    words = re.sub(r"[\W_]+", " ", channel.name.casefold()).strip()
    for reason, pattern in _NOT_SENSORS.items():
        if re.search(pattern, words):
            return reason
    present = ~np.isnan(values)
    if 2 * present.sum() <= len(values):
        return "text or mostly empty"
    if not values[present].any():
        return "always 0"
    if not name_key(channel.name) or _counts(values[present], table.time_s[present]):
        return "time or counters"
    return None


def _counts(values: Floats, time_s: Floats) -> bool:
    """Whether nearly every step is the same rise, for each row or for each second."""
    steps, steps_s = np.diff(values), np.diff(time_s)
    for rises in (steps, steps[steps_s > 0] / steps_s[steps_s > 0]):
        usual = np.median(rises) if len(rises) else 0
        if usual > 0 and np.mean(np.abs(rises - usual) <= _COUNTER_STEP_SPREAD * usual) > 0.9:
            return True
    return False

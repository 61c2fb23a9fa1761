"""Collected clips as logs: a folder for each vehicle, and a CSV file for each alarm."""

import csv
import hashlib
import io
import logging
import math
import re
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from edge.recordings.clips import Clip, ClipTitle, clip_title, facts_for_monitors
from edge.recordings.output import printable, spreadsheet_cell
from export.fleet.alarms import Alarm
from export.fleet.database import AlarmFilter, Reports
from firmware_bridge.channels import heading_of
from firmware_bridge.errors import FormatError
from firmware_bridge.files import atomic_write
from firmware_bridge.frames import Floats

_MAX_NAME_CHARACTERS = 100
_UNSAFE_IN_A_NAME = re.compile(r"^\W|[^\w.-]|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))", re.ASCII | re.IGNORECASE)
"""Windows takes names such as `aux` and `com1.csv` for devices."""

log = logging.getLogger(__name__)


def write_clips(reports: Reports, wanted: AlarmFilter, folder: Path) -> Counter[bool | None]:
    """Write the wanted clips, and return how many were written with each label.

    Training reads the whole folder, so a file whose label is out of date is written again even if it is not wanted.
    """
    counts: Counter[bool | None] = Counter()
    folder.mkdir(parents=True, exist_ok=True)
    chosen = reports.ids_with_clips(wanted)
    for alarm in reports.alarms_with_clips():
        path = folder / _file_name(alarm.vehicle) / f"{_file_name(alarm.id)}.csv"
        if (alarm.vehicle, alarm.id) not in chosen and not _has_other_label(path, alarm):
            continue
        try:
            text = _log_text(reports, alarm)
        except (ValueError, RecursionError) as error:
            log.warning(printable(f"Passed over the clip of {alarm.vehicle}'s alarm {alarm.id}: {error}."))
            path.unlink(missing_ok=True)
            continue
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as file:
            file.write(text.encode())
        counts[alarm.label] += 1
    return counts


def _has_other_label(path: Path, alarm: Alarm) -> bool:
    try:
        title = clip_title(path)
    except FormatError:  # No command will read a damaged file, so its label does not matter.
        return False
    return title is not None and title.label is not alarm.label


def _log_text(reports: Reports, alarm: Alarm) -> str:
    """The alarm's clip as the text of a CSV log. Raises ValueError if the clip cannot be used."""
    clip = reports.clip_of(alarm.vehicle, alarm.id)
    assert clip
    rows = clip.rows()
    if alarm.label is False:
        rows = _without_true_faults(reports, alarm, clip, rows)
    facts = msgspec.json.encode(facts_for_monitors(clip.facts)).decode()
    about = {"vehicle": alarm.vehicle, "id": alarm.id, "monitor": clip.monitor, "kind": clip.kind}
    title = ClipTitle(**about, time=clip.time, label=alarm.label, facts=facts)
    title.source_facts()  # This call refuses facts that no reader of the file would accept.
    text = io.StringIO()
    text.write(f"{title.line()}\n")
    headings = (spreadsheet_cell(printable(heading_of(channel))) for channel in clip.channels)
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(["time", *headings])
    text.writelines(",".join("" if math.isnan(value) else repr(value) for value in row) + "\n" for row in rows.tolist())
    return text.getvalue()


def _without_true_faults(reports: Reports, alarm: Alarm, clip: Clip, rows: Floats) -> Floats:
    """A false alarm's clip may reach back into a true one, and training must not take that as healthy."""
    shift_s = clip.time - alarm.time  # The two times differ for a device whose clock was not set.
    kept = np.ones(len(rows), np.bool_)
    for true in reports.alarms(AlarmFilter(vehicle=alarm.vehicle, monitor=alarm.monitor, label="true")):
        if true.time < alarm.time:
            # If only a heartbeat told of the true alarm's end, the alarm may have lasted until that heartbeat.
            end_s = math.inf if true.open else true.ended or max(true.time, true.gateway_time)
            kept &= rows[:, 0] > end_s + shift_s
        else:
            kept &= rows[:, 0] < true.time + shift_s
    if not kept.any():
        raise ValueError("an alarm that is labelled true was open throughout it")
    return rows[kept]


def _file_name(text: str) -> str:
    """A vehicle may send any text as an id, so unsafe characters are replaced and a digest keeps names distinct."""
    plain = _UNSAFE_IN_A_NAME.sub("_", text)[:_MAX_NAME_CHARACTERS]
    return text if text and plain == text else f"{plain}~{hashlib.sha256(text.encode()).hexdigest()[:12]}"

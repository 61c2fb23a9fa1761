"""What the page calls marks and times."""

from edge.monitors.methane.verdict import Mark
from edge.recordings.output import printable
from export.survey.faults import FaultPeriod
from export.survey.trace import Trace
from export.times import calendar_text

MARK_WORDS: dict[Mark, tuple[str, str]] = {
    "instrument_status": ("Analyser warning", "The analyser reported a status that is not normal."),
    "set_point": ("Off set point", "A temperature or pressure in the analyser was outside its tolerance."),
    "ch4_frozen": ("CH4 stuck", "The methane reading had stopped changing."),
    "ch4_dropout": ("CH4 dropout", "The reading fell far below clean air, and was not used."),
    "high_baseline": ("High baseline", "CH4 rested above 3 ppm for over a kilometre, and that was taken as clean air."),
    "no_gps_fix": ("No GPS fix", "The position was not known."),
    "gps_jump": ("GPS jump", "The position jumped farther than the vehicle could drive, and was not used."),
    "gps_frozen": ("GPS stuck", "The position stood still while the vehicle moved."),
    "bad_speed": ("Speed doubtful", "The reported speed did not fit the track, so the track's own was used."),
}
"""Each mark's name and meaning."""


def span_text(start_s: float | None, end_s: float | None) -> str:
    """Format a span as `2017-03-15 15:50:22 to 16:40:01 UTC`. Times with no date give an empty string."""
    start, end = calendar_text(start_s), calendar_text(end_s)
    if not start:
        return ""
    return f"{start} to {end.removeprefix(start[:11])} UTC" if end and end != start else f"{start} UTC"


def fault_time_text(fault: FaultPeriod) -> str:
    when = span_text(fault.start_s, fault.end_s) or ("" if fault.seq is None else f"From frame {fault.seq}")
    return ", ".join(filter(None, (when, "no end recorded" * (fault.lasts and not fault.ended))))


def drive_name(trace: Trace) -> str:
    """Its time, its vehicle and its first log or source, which tells two analysers apart."""
    parts = span_text(trace.time_at(0), trace.time_at(-1)), trace.vehicle, trace.sources[0]
    return printable(", ".join(filter(None, parts)))

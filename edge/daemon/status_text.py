"""A daemon's status, laid out for a technician."""

from collections.abc import Iterator
from datetime import timedelta

from edge.daemon.status import MonitorStatus, SourceStatus, Status
from edge.recordings.output import call_to_act, printable

_LABEL_WIDTH = 9
_ALARM_WORDS = {True: "ALARM", False: "ok", None: "unknown"}


def render(status: Status) -> str:
    lines = [f"{label:<{_LABEL_WIDTH}}{text}" for label, text in _overview(status)]
    for name, source in status.sources.items():
        lines += ["", *_source_lines(name, source)]
    # Names and samples come from devices, and must not be able to steer the terminal.
    return "\n".join(map(printable, lines))


def _overview(status: Status) -> Iterator[tuple[str, str]]:
    yield "Daemon", _daemon(status)
    yield "Bundle", status.bundle or "none: only the monitors that need no training"
    for line in status.update.lines() if status.update else ():
        yield "Update", line
    if memory := status.memory:
        yield "Memory", f"{memory.resident_mib:.0f} MiB, peak {memory.peak_mib:.0f}, budget {memory.budget_mib:g}"
    if journal := status.journal:
        dropped = f"{journal.frames_dropped:,} frames and {journal.events_dropped:,} events dropped"
        yield "Journal", _with_problem(f"{journal.size_mib:.1f} MiB, {dropped}", journal.problem)
        if status.uplink:
            yield "Backlog", f"{journal.backlog:,} events not yet at a broker"
    if uplink := status.uplink:
        state = "connected" if uplink.connected else "not connected"
        text = f"{uplink.broker}, MQTT {uplink.protocol}, {state}, {uplink.delivered:,} delivered"
        yield "Uplink", _with_problem(text, uplink.problem)
    if status.stdout_dropped:
        yield "Output", f"{status.stdout_dropped:,} records dropped"
    for monitor, reason in status.unbound.items():
        yield "Unbound", f"{monitor}: {reason}"


def _daemon(status: Status) -> str:
    if status.daemon == "stopped":
        return "not running" + ("; the counts below are from its last run" if status.run else "")
    if status.daemon == "unresponsive":
        return f"NOT RESPONDING (process {status.pid}); it or its disk has hung"
    return f"running for {timedelta(seconds=round(status.uptime_s or 0))} (process {status.pid})"


def _source_lines(name: str, source: SourceStatus) -> Iterator[str]:
    age = "" if source.age_s is None else f", last frame {source.age_s:.1f} s ago"
    yield f"{name}: {source.state}, {source.rate_hz:.1f} Hz{age} ({source.format} on {source.port})"
    yield (
        f"  {source.frames:,} frames, {source.corrupt:,} corrupt, {source.lost:,} lost, "
        f"{source.repeated:,} repeated, {source.restarts:,} restarts"
    )
    if source.problem:
        yield f"  PROBLEM: {source.problem}"
    for monitor, reading in source.monitors.items():
        yield f"  {monitor:<{_LABEL_WIDTH}} {_ALARM_WORDS[reading.alarm]:<8}{_fields(reading)}".rstrip()
    for alarm in (alarm for alarm in source.alarms if alarm.monitor):
        yield f"  OPEN: {alarm.text}"
        yield f"        {call_to_act(alarm)}"


def _fields(reading: MonitorStatus) -> str:
    shown = {key: value for key, value in (reading.verdict or {}).items() if value is not None and key != "fault"}
    return "  ".join(f"{key}={round(value, 5) if isinstance(value, float) else value}" for key, value in shown.items())


def _with_problem(text: str, problem: str | None) -> str:
    return f"{text}. PROBLEM: {problem}" if problem else text

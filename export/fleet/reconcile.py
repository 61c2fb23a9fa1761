"""What a heartbeat's list of open alarms proves about the office's. Absence from it never ends one. No I/O."""

from msgspec.structs import replace

from export.fleet.alarms import Alarm, closed, run_of
from export.fleet.reports import Heartbeat, ReportedAlarm, ReportedSource, Vehicle
from firmware_bridge.timing import CLOCKS_AGREE_S


class Reconciler:
    def __init__(self, vehicle: Vehicle, heartbeat: Heartbeat, *, is_retained: bool) -> None:
        """`vehicle` has taken in the heartbeat already."""
        self._vehicle, self._heartbeat, self._is_retained = vehicle, heartbeat, is_retained
        self._own = vehicle.installation(heartbeat.installation)
        self._made = vehicle.heard or 0.0

    def unlisted(self, alarm: Alarm) -> Alarm:
        """Update an open alarm that the heartbeat does not list."""
        other, own = self._vehicle.installation(alarm.installation), self._own
        is_anothers = other is not None and other is not own
        if not self._is_newer_than(alarm) or (is_anothers and self._vehicle.duplicate_seen):
            return alarm
        if alarm.source is None:  # A problem of the daemon's own is listed nowhere, and ends with that daemon.
            return closed(alarm, "gone", self._made) if is_anothers else alarm
        source = self._heartbeat.sources.get(alarm.source)
        is_same_board = not (other and own and other.board) or other.board == own.board
        if source and is_same_board and self._has_passed(alarm, source):
            return closed(alarm, "passed", self._made)
        journal = self._heartbeat.journal
        end_may_come = not is_anothers and (own.missing(own.last_event) if own else journal and journal.backlog)
        lists_alarms = any(each.alarms is not None for each in self._heartbeat.sources.values())
        return replace(alarm, forgotten=True) if lists_alarms and not end_may_come else alarm

    def listed(self, alarm: Alarm, listed: ReportedAlarm) -> Alarm:
        """A vehicle keeps an alarm until its next check, so a repair is contradicted only by a later finding."""
        if alarm.ended_by == "person":
            found = self._made - (listed.found_ago_s if listed.found_ago_s is not None else self._made)
            is_open = not self._vehicle.is_heard_unsure and found > (alarm.ended or 0) + CLOCKS_AGREE_S
        else:
            is_open = alarm.open or self._is_newer_than(alarm)
        if not is_open:
            return alarm
        return replace(alarm, open=True, forgotten=False, ended=None, ended_by=None, count=listed.count)

    def _is_newer_than(self, alarm: Alarm) -> bool:
        own, heartbeat = self._own, self._heartbeat
        if own and alarm.installation == own.id and alarm.last_number:
            is_later_run = not self._is_retained and heartbeat.run != run_of(alarm.last_message_id)
            return own.last_event >= alarm.last_number or is_later_run
        if own and alarm.installation != own.id:
            return True
        return not self._is_retained or alarm.gateway_time < heartbeat.gateway_time

    def _has_passed(self, alarm: Alarm, source: ReportedSource) -> bool:
        if alarm.is_blindness:
            return source.state == "live" and not source.problem
        if (monitor := source.monitors.get(alarm.monitor or "")) is None:
            return False
        if not self._heartbeat.board:  # Up to 2.0.0 a monitor only says that it is quiet, and names no check.
            return monitor.alarm is False and (source.alarms is None or alarm.event == "plume_started")
        if any((each.monitor, each.check) == (alarm.monitor, alarm.check) for each in source.alarms or ()):
            return False
        return any(not name or f"{alarm.check}/".startswith(f"{name}/") for name in monitor.passing)

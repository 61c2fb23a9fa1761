"""Two bundles' alarms side by side, and the reasons to call the new one worse."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from edge.monitors.kinds import ABOUT_THE_AIR
from edge.recordings.clips import ClipTitle, clip_title
from edge.recordings.reader import LogFiles
from edge.recordings.recording import LogOptions
from edge.scoring.monitor import Bundle
from export.compare.outcome import Episode, Outcome, unmatched
from firmware_bridge.errors import RoadwatchError

MAX_MORE_IN_ALARM = 0.01
MAX_FEWER_VERDICTS = 0.05
"""Both limits are shares of a monitor's frames."""


class MonitorTotals(msgspec.Struct, frozen=True):
    """One bundle's monitor, on the ordinary logs."""

    alarms: int
    frames_in_alarm: int
    frames_with_verdict: int
    frames: int


class Change(msgspec.Struct, frozen=True):
    log: str
    time: float | None
    seq: int | None
    summary: str


class MonitorComparison(msgspec.Struct, frozen=True):
    monitor: str
    old: MonitorTotals
    new: MonitorTotals
    gained: list[Change]
    lost: list[Change]


class ClipComparison(msgspec.Struct, frozen=True):
    vehicle: str
    id: str
    monitor: str
    label: bool | None
    old: bool | None
    new: bool | None
    """`old` and `new` say whether each bundle raises the alarm, and are None if it gives no verdict on the clip."""

    @property
    def is_worse(self) -> bool:
        if self.label is None:
            return False
        if self.label:
            return bool(self.old and not self.new)
        return bool(self.new and not self.old) or (self.new is None and self.old is not None)


class Comparison(msgspec.Struct, frozen=True):
    old: str | None
    new: str | None
    worse: list[str]
    """This lists every reason why the new bundle is worse, so it is empty if that bundle may go out."""
    monitors: list[MonitorComparison]
    clips: list[ClipComparison]


def compare_bundles(old: Bundle, new: Bundle, paths: Sequence[Path], options: LogOptions) -> Comparison:
    """Score the logs with both. Raises OSError, and RoadwatchError also if neither bundle gives any verdict."""
    for path in paths:
        if path.is_fifo():
            raise RoadwatchError(f"{path} is a pipe, and each bundle has to read it. Save it as a file first.")
    (old_logs, old_clips), (new_logs, new_clips) = (_replayed(bundle, paths, options) for bundle in (old, new))
    monitors = [
        MonitorComparison(
            name,
            _totals(old_logs, name),
            _totals(new_logs, name),
            gained=_changes(unmatched(new_logs.episodes[name], old_logs.episodes[name])),
            lost=_changes(unmatched(old_logs.episodes[name], new_logs.episodes[name])),
        )
        for name in sorted({*old_logs.frames, *new_logs.frames})
    ]
    clips = _side_by_side(old_clips, new_clips)
    verdicts = sum(each.old.frames_with_verdict + each.new.frames_with_verdict for each in monitors)
    if not verdicts and all(clip.old is None and clip.new is None for clip in clips):
        why = "" if clips else f" {old_logs.unreadable or 'Give longer logs.'}"
        raise RoadwatchError(f"Neither bundle gives a verdict on these logs, so there is nothing to compare.{why}")
    about_the_air = {model.spec.name for model in old.models if model.spec.kind in ABOUT_THE_AIR}
    worse = [reason for each in monitors for reason in _reasons_worse(each, each.monitor in about_the_air)]
    worse += [clip_reason(clip) for clip in clips if clip.is_worse]
    return Comparison(old.version, new.version, worse, monitors, clips)


def _replayed(
    bundle: Bundle, paths: Sequence[Path], options: LogOptions
) -> tuple[Outcome, dict[ClipTitle, bool | None]]:
    """The ordinary logs run on from one to the next, as in `score`. Each clip stands alone."""
    files = LogFiles(paths, options)
    titles = {path: title for path in files.paths if (title := clip_title(path))}
    files.set_aside(titles)
    clips = {title: _raises(Outcome(bundle, LogFiles([path], options)), title) for path, title in titles.items()}
    return Outcome(bundle, files), clips


def _raises(outcome: Outcome, clip: ClipTitle) -> bool | None:
    """Whether the bundle raises the clip's alarm. An alarm that ended before the clip's own moment does not count."""
    if any(episode.end_time is None or episode.end_time >= clip.time for episode in outcome.episodes[clip.monitor]):
        return True
    return False if _totals(outcome, clip.monitor).frames_with_verdict else None


def _totals(outcome: Outcome, monitor: str) -> MonitorTotals:
    frames = outcome.frames[monitor]
    return MonitorTotals(len(outcome.episodes[monitor]), frames[True], frames[True] + frames[False], frames.total())


def _changes(episodes: Sequence[Episode]) -> list[Change]:
    return [Change(each.log, each.event.time, each.event.seq, each.event.describe()) for each in episodes]


def compare_on_clips(old: Bundle, new: Bundle, folder: Path) -> list[ClipComparison]:
    return _side_by_side(*(_replayed(bundle, [folder], LogOptions())[1] for bundle in (old, new)))


def _side_by_side(old: Mapping[ClipTitle, bool | None], new: Mapping[ClipTitle, bool | None]) -> list[ClipComparison]:
    return [ClipComparison(each.vehicle, each.id, each.monitor, each.label, old[each], new[each]) for each in old]


def _reasons_worse(each: MonitorComparison, is_about_the_air: bool) -> Iterator[str]:
    """Ordinary logs are taken as healthy, as in training. But a healthy van does drive through real plumes."""
    name, old, new = each.monitor, each.old, each.new
    frames = max(old.frames, new.frames)
    if old.frames_with_verdict - new.frames_with_verdict > MAX_FEWER_VERDICTS * frames:
        yield f"{name} gives a verdict on {new.frames_with_verdict:,} frames, down from {old.frames_with_verdict:,}"
    if new.alarms > old.alarms:
        yield f"{name} goes from {old.alarms:,} to {new.alarms:,} alarms on the logs"
    elif new.frames_in_alarm - old.frames_in_alarm > MAX_MORE_IN_ALARM * frames:
        yield f"{name} is in alarm on {new.frames_in_alarm:,} frames, up from {old.frames_in_alarm:,}"
    if is_about_the_air and each.lost:
        yield f"{name} no longer finds {len(each.lost):,} of its {old.alarms:,} alarms"


def clip_reason(clip: ClipComparison) -> str:
    does = "misses" if clip.label else "raises" if clip.new else "gives no verdict on"
    return f"{clip.monitor} {does} the {str(clip.label).lower()} alarm {clip.id} of {clip.vehicle}"

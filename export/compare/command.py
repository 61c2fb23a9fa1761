"""`roadwatch compare`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec

from edge.bundle.loaded import shared_bundle
from edge.commands.options import jobs_option, log_options, logs_argument
from edge.recordings.output import printable
from edge.recordings.recording import LogOptions
from export.compare.comparison import Change, Comparison, MonitorComparison, compare_bundles
from export.fleet.display import table_lines
from export.times import plausible_time
from firmware_bridge.flags import PATH
from firmware_bridge.timing import utc_text

WORSE_EXIT_CODE = 3
"""Exit codes 1 and 2 mean errors, so a script can tell a worse bundle from a failed comparison."""
_MAX_LISTED = 20
_LABELS = {False: "false", True: "true", None: "unlabelled"}
_ANSWERS = {True: "alarm", False: "quiet", None: "no verdict"}


@click.command()
@click.argument("old", metavar="OLD.bundle", type=PATH)
@click.argument("new", metavar="NEW.bundle", type=PATH)
@logs_argument
@click.option("--json", "as_json", is_flag=True, help="Write it all as JSON.")
@jobs_option
@log_options
def compare(old: Path, new: Path, logs: tuple[Path, ...], as_json: bool, options: LogOptions) -> None:
    """Show the alarms that two bundles raise on logs and labelled clips. Exits with 3 if the new one is worse.

    \b
    Example:
      roadwatch compare 2027.1.bundle 2027.2.bundle healthy/ clips/
    """
    comparison = compare_bundles(shared_bundle(old), shared_bundle(new), logs, options)
    click.echo(msgspec.json.encode(comparison) if as_json else "\n".join(map(printable, _lines(comparison))))
    if comparison.worse:
        raise click.exceptions.Exit(WORSE_EXIT_CODE)


def _lines(comparison: Comparison) -> Iterator[str]:
    monitors, clips = comparison.monitors, comparison.clips
    if monitors:
        yield "On the logs, old -> new:"
        headings = ("monitor", "alarms", "frames in alarm", "with a verdict", "gained", "lost")
        yield from table_lines(headings, list(map(_side_by_side, monitors)))
        yield from _truncated([_change("gained", change) for each in monitors for change in each.gained])
        yield from _truncated([_change("lost", change) for each in monitors for change in each.lost])
        yield ""
    if clips:
        yield "On the clips, old -> new:"
        for label, name in _LABELS.items():
            of_label = [clip for clip in clips if clip.label is label]
            old, new = sum(bool(clip.old) for clip in of_label), sum(bool(clip.new) for clip in of_label)
            yield f"  {name} alarms raised: {old} -> {new} of {len(of_label)}"
        changed_first = sorted(clips, key=lambda clip: clip.old == clip.new)
        cells = [(c.vehicle, c.id, _LABELS[c.label], _ANSWERS[c.old], _ANSWERS[c.new]) for c in changed_first]
        yield from _truncated(table_lines(("vehicle", "id", "label", "old", "new"), cells))
        yield ""
    yield f"{comparison.new} is {'WORSE' if comparison.worse else 'no worse'} than {comparison.old}."
    yield from _truncated([f"  {reason}." for reason in comparison.worse])
    if not comparison.worse and not any(clip.label and clip.new for clip in clips):
        yield "  It raises no alarm that is labelled true, so nothing here shows that it finds a fault."


def _side_by_side(each: MonitorComparison) -> list[object]:
    fields = ("alarms", "frames_in_alarm", "frames_with_verdict")
    pairs = [f"{getattr(each.old, name):,} -> {getattr(each.new, name):,}" for name in fields]
    return [each.monitor, *pairs, len(each.gained), len(each.lost)]


def _change(way: str, change: Change) -> str:
    when = f"row {change.seq}" if (time_s := plausible_time(change.time)) is None else utc_text(time_s)
    return f"  {way}: {change.log}, {when}, {change.summary}"


def _truncated(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MAX_LISTED
    return [*lines[:_MAX_LISTED], *[f"  and {rest:,} more, which --json lists."] * (rest > 0)]

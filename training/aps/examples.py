"""Labelled tables: which rows are faults, which columns are counters, and whether there is enough to learn from."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NotRequired, TypedDict, Unpack

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edge.recordings.recording import LogOptions
from edge.recordings.vehicles import NO_LABEL, label_key
from firmware_bridge.channels import channel_of, find_column, name_key, names_a_vehicle
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Channel, Floats
from training.aps.folds import Flags, Trucks, trucks_of
from training.ids import names_an_id
from training.table import Table, read_table

MIN_ROWS = 50
MIN_ROWS_A_CLASS = 10
"""This gives each fold of the cross-validation two rows of each class."""
EXCLUDED, IDS, TEXT, CONSTANT = "asked", "ids", "text or empty", "never changing"
"""These are the reasons why a column is no counter, worded for `log_columns`."""

_LABELS_SHOWN = 5
_CHANCE_COPIES_SHARE = 0.01
_CLIP_ROWS_SEARCHED, _CLIP_ROWS_TAKEN = 128, 16
_ALSO_TRUCKS = ("bus", "chassis")
"""In a workshop's table these name the vehicle. In a log they may be a voltage or a temperature."""

log = logging.getLogger(__name__)


class ColumnRoles(TypedDict):
    """What the user says of a table's columns."""

    label: str
    positive: str
    """The label that marks a fault."""
    exclude: NotRequired[Sequence[str]]
    group: NotRequired[str | None]
    """The column that names each row's truck."""


@dataclass(frozen=True)
class Examples:
    """The rows of a table that have a label. Any label but the positive one means no air-pressure fault."""

    table: Table
    faulty: Flags
    label_counts: Counter[str]
    unlabelled: int
    trucks: Trucks = None
    left_out: Mapping[Channel, str] = field(default_factory=dict)
    """The columns that are no counters, each with why."""

    @classmethod
    def of(cls, table: Table, positive: str, trucks: Trucks = None) -> "Examples":
        labels = [label_key(text) for text in table.labels.tolist()]
        faulty = np.array(labels) == label_key(positive)
        kept = faulty | [label not in NO_LABEL for label in labels]
        counts = Counter(label for label, keep in zip(labels, kept, strict=True) if keep)
        return cls(
            table if kept.all() else table.rows(kept), faulty[kept], counts, int((~kept).sum()), trucks_of(trucks, kept)
        )

    def without_clips(self) -> tuple["Examples", Floats]:
        """The examples that are from no clip, and some rows from the end of each clip, where its alarm is.

        A clip's rows are near copies of each other, so no test may count them.
        """
        table, in_clips = self.table, self.table.in_clip
        if not in_clips.any():
            return self, table.values[:0]
        clips = np.unique(table.log_index[in_clips])
        ends = [np.flatnonzero(table.log_index == clip)[-_CLIP_ROWS_SEARCHED:] for clip in clips]
        taken = [end[int(at)] for end in ends for at in np.linspace(0, len(end) - 1, _CLIP_ROWS_TAKEN)]
        faulty, trucks = self.faulty[~in_clips], trucks_of(self.trucks, ~in_clips)
        return replace(self, table=table.rows(~in_clips), faulty=faulty, trucks=trucks), table.values[taken]

    def list_labels(self) -> str:
        shown = [f"{label[:40]!r} ({count:,})" for label, count in self.label_counts.most_common(_LABELS_SHOWN)]
        return ", ".join(shown + ["..."] * (len(self.label_counts) > _LABELS_SHOWN))

    def describe(self) -> str:
        left_out = f" Rows with no label were left out: {self.unlabelled:,}." if self.unlabelled else ""
        faults = f"{self.faulty.sum():,} faults ({self.faulty.mean():.1%})"
        trucks = "" if self.trucks is None else f" of {len(np.unique(self.trucks)):,} trucks"
        return f"{len(self.table):,} rows{trucks} with {faults}, labelled {self.list_labels()}.{left_out}"

    def check_labels(self, label: str, positive: str) -> None:
        """Raises RoadwatchError if no row has a label, or if there are several labels and none is `positive`."""
        if not self.label_counts:
            raise RoadwatchError(f"No row has a label in column {label!r}. Name the column of labels with --label.")
        if len(self.label_counts) > 1 and not self.faulty.any():
            raise RoadwatchError(
                f"No row has {positive!r} in column {label!r}, which holds {self.list_labels()}. "
                "Give the label that marks a fault with --positive."
            )


def read_examples(paths: Sequence[Path], options: LogOptions, **roles: Unpack[ColumnRoles]) -> Examples:
    """Read labelled tables with all their columns. Raises RoadwatchError unless both classes have enough rows.

    Without `group`, a column that is named like a truck's number says which rows are one truck's.
    """
    label, positive, group = roles["label"], roles["positive"], roles.get("group")
    table = read_table(paths, options, label=label)
    excluded = [_column_named(name, "--exclude", table) for name in roles.get("exclude", ())]
    named_like_trucks = filter(_names_a_truck, table.channels)
    by_truck = _column_named(group, "--group", table) if group else next(named_like_trucks, None)
    reasons = {
        channel: EXCLUDED if channel in excluded else IDS if channel == by_truck else _why_no_counter(channel, values)
        for channel, values in zip(table.channels, table.values.T, strict=True)
    }
    trucks = _read_trucks(paths, options, by_truck, len(table), was_named=bool(group)) if by_truck else None
    examples = Examples.of(table, positive, trucks)
    _check_both_classes(examples.without_clips()[0], label, positive)
    log.info(f"Read {examples.describe()}")
    return replace(examples, left_out={channel: reason for channel, reason in reasons.items() if reason})


def read_training_examples(paths: Sequence[Path], options: LogOptions, **roles: Unpack[ColumnRoles]) -> Examples:
    """Read labelled tables as `read_examples` does, but keep only the counters. Raises RoadwatchError if none is."""
    examples = read_examples(paths, options, **roles)
    columns = [column for column, channel in enumerate(examples.table.channels) if channel not in examples.left_out]
    if not columns:
        raise RoadwatchError("No column beside the label and ids holds numbers that vary. Give a table of counters.")
    table = examples.table.columns(columns)
    return replace(examples, table=table, trucks=_with_copies_together(table, examples.trucks))


def _with_copies_together(table: Table, trucks: Trucks) -> Trucks:
    """A model that is tested on copies of its training rows looks far better than it is."""
    values = np.nan_to_num(table.values, nan=np.inf)
    original = np.unique(np.ascontiguousarray(values).view(f"V{values[0].nbytes}").ravel(), return_inverse=True)[1]
    counted = original[~table.in_clip]
    if (copies := len(counted) - len(np.unique(counted))) <= _CHANCE_COPIES_SHARE * len(counted):
        return trucks
    log.warning(
        f"{copies:,} rows repeat another row's counters. Each counts as that row's truck, and is tested with it."
    )
    if trucks is None:
        return original
    links = coo_array(
        (np.ones(len(table)), (original, len(table) + trucks)), shape=(len(table) + trucks.max() + 1,) * 2
    )
    return np.asarray(connected_components(links, directed=False)[1][original], np.intp)


def _check_both_classes(examples: Examples, label: str, positive: str) -> None:
    examples.check_labels(label, positive)
    if len(examples.label_counts) == 1:
        raise RoadwatchError(
            f"Column {label!r} holds only one class, {examples.list_labels()}. "
            f"Give rows of both classes: faults, labelled {positive!r}, and others."
        )
    rows, faults = len(examples.table), int(examples.faulty.sum())
    if rows < MIN_ROWS or min(faults, rows - faults) < MIN_ROWS_A_CLASS:
        raise RoadwatchError(
            f"Too few rows: {faults:,} labelled {positive!r} and {rows - faults:,} others. "
            f"Give at least {MIN_ROWS} rows, with at least {MIN_ROWS_A_CLASS} of each class."
        )


def _column_named(name: str, option: str, table: Table) -> Channel:
    if (column := find_column(channel_of(name), table.channels)) is None:
        raise RoadwatchError(f"{option} names {name!r}, and the table has no such column. Check its spelling.")
    return table.channels[column]


def _names_a_truck(channel: Channel) -> bool:
    return names_a_vehicle(channel) or name_key(channel.name) in _ALSO_TRUCKS


def _why_no_counter(channel: Channel, values: Floats) -> str | None:
    if _names_a_truck(channel) or names_an_id(channel):
        return IDS
    if np.isnan(values).all():
        return TEXT
    if (np.diff(values) == 1).all():  # The column numbers the rows, whatever its name is.
        return IDS
    return None if np.nanmax(values) > np.nanmin(values) else CONSTANT


def _read_trucks(paths: Sequence[Path], options: LogOptions, column: Channel, rows: int, *, was_named: bool) -> Trucks:
    """The column is read again as labels, since a name may be text. A row with none is a truck of its own."""
    try:
        names = [label_key(name) for name in read_table(paths, options, label=column.name).labels.tolist()]
    except RoadwatchError:
        names = []
    if len(names) == rows:
        first_rows: dict[str, int] = {}
        trucks = [row if name in NO_LABEL else first_rows.setdefault(name, row) for row, name in enumerate(names)]
        if len(set(trucks)) > 1:
            return np.array(trucks) if len(set(trucks)) < rows else None
    problem = f"Column {column.name!r} must name each row's truck in every table, and more than one truck in all"
    if was_named:
        raise RoadwatchError(f"{problem}. Mend it, or leave out --group.")
    log.warning(f"{problem}. It does not, so each row is taken for a different truck.")
    return None

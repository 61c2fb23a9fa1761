"""Frames that were recorded earlier, in a log or in a journal, in the one shape that all readers of them take."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edge.recordings.clips import ClipTitle
from edge.scoring.facts import SourceFacts
from edge.scoring.history import History
from firmware_bridge.frames import Block
from firmware_bridge.logs import Log


@dataclass(frozen=True)
class LogOptions:
    """What the options of a command say about its logs. For a journal they override the vehicle's own facts."""

    facts: SourceFacts = field(default_factory=SourceFacts)
    track: Path | None = None
    output: Path | None = None
    """What the command will write, which must not turn out to be one of the logs in a folder."""
    tracks_read: dict[Path, History] = field(default_factory=dict, compare=False, repr=False)
    """Tracks are kept here, so that a command reads each once."""


class Delivery(NamedTuple):
    source: str
    block: Block
    alarms: Sequence[tuple[str, Sequence[bool | None]]] = ()
    """The kind of each monitor that scored these frames live, and its answer for each."""


class Recording(NamedTuple):
    """One unbroken run: a log file, or a daemon's life from start to stop."""

    name: str
    facts: Mapping[str, SourceFacts]
    """By source."""
    deliveries: Iterator[Delivery]
    """In order of arrival. Read these before asking for the next recording."""
    optional: bool = False
    """It was found in a folder rather than named, so it is passed over if it is of no use."""
    clip: ClipTitle | None = None
    file: Log | None = None
    """For a log file. Its counts are whole once the deliveries have been read."""
    number: int = 0
    """Its file's place among a command's logs. The runs of one journal share it."""

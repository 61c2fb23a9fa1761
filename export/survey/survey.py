"""Logs, vehicles' journals and the office's reports, gathered into what a map shows."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from edge.journal.database import journal_file
from edge.monitors.kinds import NO_BUNDLE
from edge.monitors.methane.plumes import Plume
from edge.recordings.journals import is_journal, read_events
from edge.recordings.output import printable
from edge.recordings.recording import LogOptions
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import BindingError
from export.fleet.database import collected_reports, open_reports
from export.survey.companions import compare_companions
from export.survey.faults import FaultPeriod, faults_of
from export.survey.quality import doubts_about
from export.survey.rescoring import Rescored
from export.survey.screening import screen
from export.survey.trace import Sighting, Trace
from firmware_bridge.transports.file import files_in

_PLAUSIBLE_AMOUNTS = (1e-12, 1e15)  # This range holds any real reading, and no formula overflows within it.

log = logging.getLogger(__name__)


@dataclass
class Survey:
    traces: list[Trace] = field(default_factory=list)
    faults: list[FaultPeriod] = field(default_factory=list)

    @property
    def drives(self) -> list[Trace]:
        """The traces that have frames, in order of time."""
        return sorted(filter(len, self.traces), key=lambda trace: trace.time_at(0) or 0)

    @property
    def drives_by_analyser(self) -> list[list[Trace]]:
        """The log names of two analysers on one car may differ only in digits, so they are told apart by order."""
        drives = defaultdict(list)
        for trace in self.drives:
            drives[trace.vehicle, trace.analyser, sum(is_first for _, is_first in trace.companions)].append(trace)
        return list(drives.values())

    @property
    def sightings(self) -> list[Sighting]:
        return [sighting for trace in self.traces for sighting in trace.sightings]


def gather(paths: Sequence[Path], bundle: Bundle, options: LogOptions) -> Survey:
    """Each journal is a vehicle, named after its folder or file. Raises RoadwatchError and OSError."""
    methane = [model for model in (*bundle.models, *NO_BUNDLE.models) if model.spec.kind == "methane"][:1]
    others = [model for model in bundle.models if model.spec.kind != "methane"]
    bundle = Bundle(bundle.version, (*methane, *others))
    collected = {path: database for path in paths if (database := collected_reports(path))}
    journals, logs = _journals_and_logs([path for path in paths if path not in collected])
    survey = Survey()
    if logs and (without_methane := _add_logs(survey, logs, bundle, options)):
        problem = (
            f"There is no CH4 column in {', '.join(without_methane)}, so no leak can be found there. "
            "If it has another name, give that with --channel CH4=COLUMN."
        )
        if not (survey.traces or journals or collected):
            raise BindingError(problem)
        log.warning(problem)
    for journal in journals:
        _add_journal(survey, journal, bundle, options)
    for database in collected.values():
        survey.traces += _collected_traces(database)
    for trace in survey.traces:
        screen(trace)
    compare_companions(survey.traces)
    for trace in survey.traces:
        trace.doubts |= doubts_about(trace)
    _drop_repeated_sightings(survey)
    return survey


def _journals_and_logs(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    journals, logs = [], []
    for path in paths:
        if is_journal(path):
            journals.append(path)
        elif inside := path.is_dir() and list(filter(is_journal, files_in(path))):
            log.info(f"{path} holds journals, so only those are mapped. Name any logs in it separately.")
            journals += [file.parent if journal_file(file.parent) == file else file for file in inside]
        else:
            logs.append(path)
    return journals, logs


def _add_logs(survey: Survey, logs: Sequence[Path], bundle: Bundle, options: LogOptions) -> list[str]:
    """Add the logs to the survey, and return the names of those that were scored but have no methane column."""
    rescored = Rescored(bundle, vehicle=None)
    rescored.read(logs, options)
    survey.traces += rescored.traces()
    survey.faults += faults_of(rescored.other_events, vehicle=None)
    return list(rescored.without_methane)


def _add_journal(survey: Survey, journal: Path, bundle: Bundle, options: LogOptions) -> None:
    vehicle = journal.resolve().name
    stored = list(read_events(journal))
    rescored = Rescored(bundle, vehicle)
    try:
        rescored.read([journal], options)
    except BindingError:
        if not stored:
            raise
    if not (traces := rescored.traces()):
        log.warning(f"{journal} holds no methane frames, so only its events are shown.")
    survey.traces += [*traces, *_trace_of_older_plumes(vehicle, stored, traces)]
    live = faults_of(stored, vehicle)
    seen_live = {(fault.what, fault.source, fault.start_s) for fault in live}
    again = faults_of(rescored.other_events, vehicle)
    survey.faults += live + [fault for fault in again if (fault.what, fault.source, fault.start_s) not in seen_live]


def _trace_of_older_plumes(vehicle: str, stored: Iterable[dict[str, Any]], traces: Sequence[Trace]) -> Iterator[Trace]:
    """A journal keeps events for longer than frames, and the plumes among them still belong on the map."""
    spans_s = [(trace.start_s, trace.end_s) for trace in traces]
    plumes = []
    for plume in _plumes_in((record for record in stored if record.get("event") == "plume"), vehicle):
        if plume.start is None or plume.end is None:
            has_frames = bool(traces)
        else:
            has_frames = any(plume.start <= last_s and first_s <= plume.end for first_s, last_s in spans_s)
        if not has_frames:
            plumes.append(plume)
    if plumes:
        yield Trace.without_frames(vehicle, plumes)


def _collected_traces(database: Path) -> Iterator[Trace]:
    with open_reports(database) as reports:
        for vehicle, events in groupby(reports.events("plume"), itemgetter(0)):
            yield Trace.without_frames(vehicle, _plumes_in(map(itemgetter(2), events), vehicle))


def _plumes_in(records: Iterable[bytes | dict[str, Any]], vehicle: str) -> Iterator[Plume]:
    """One vehicle's damaged events must not break the whole fleet's map."""
    damaged, decode = 0, msgspec.json.Decoder(Plume).decode
    for record in records:
        try:
            plume = decode(record) if isinstance(record, bytes) else msgspec.convert(record, Plume)
        except ValueError:
            plume = None
        if plume and _is_plausible(plume):
            yield plume
        else:
            damaged += 1
    if damaged:
        log.warning(f"{printable(vehicle)}: passed over {damaged:,} damaged plume event{'s' * (damaged > 1)}.")


def _is_plausible(plume: Plume) -> bool:
    least, most = _PLAUSIBLE_AMOUNTS
    amounts = plume.max_ch4_ppm, plume.enhancement_ppm, plume.area_ppm_m, plume.ethane_uncertainty_percent
    on_the_globe = abs(plume.lat or 0) <= 90 and -180 <= (plume.lon or 0) <= 360
    in_range = all(amount is None or least < amount < most for amount in amounts)
    return on_the_globe and in_range and abs(plume.ethane_percent or 0) < most


def _drop_repeated_sightings(survey: Survey) -> None:
    """A drive that is given twice, as a log and a snapshot of it, must not verify its own leaks."""
    seen: set[tuple[object, ...]] = set()
    for trace in survey.traces:
        kept = []
        for sighting in trace.sightings:
            plume, peak_ppm = sighting.plume, round(sighting.plume.max_ch4_ppm, 4)
            # Another threshold moves a plume's start, but not its peak. Not every stored plume has a `peak_time`.
            moments = (plume.start or (plume.lat, plume.lon), plume.peak_time)
            keys = {(moment, peak_ppm) for moment in moments if moment}
            if seen.isdisjoint(keys):
                kept.append(sighting)
                seen |= keys
        trace.sightings[:] = kept

"""`roadwatch map`."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click

from edge.bundle.loaded import shared_bundle
from edge.commands.options import bundle_option, jobs_option, log_options
from edge.recordings.output import printable
from edge.recordings.recording import LogOptions
from export.fleet.repository import is_repository, refuse_if_served
from export.survey.findings import Findings, findings_of
from export.survey.geopackage import survey_geopackage
from export.survey.page.render import survey_page
from export.survey.page.words import drive_name
from export.survey.previous import read_previous
from export.survey.roads import read_roads
from export.survey.survey import gather
from export.survey.tables import leaks_csv, survey_geojson
from export.survey.waypoints import leaks_gpx, leaks_kml
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import atomic_write, check_not_an_input
from firmware_bridge.flags import PATH

_DRIVES_NAMED = 8

log = logging.getLogger(__name__)


@click.command()
@click.argument("paths", metavar="LOG_OR_STATE...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    help="A page (.html), the leak list (.csv), waypoints (.gpx, .kml) or all features (.geojson, .gpkg).",
)
@click.option(
    "--previous",
    type=PATH,
    metavar="LEAKS.csv",
    help="An earlier list, whose leaks keep their ids and are followed up.",
)
@click.option(
    "--roads",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="Your streets, mains or district, as any GIS file or OpenStreetMap extract. It may be repeated.",
)
@bundle_option
@click.option(
    "--streets", is_flag=True, help="Draw streets. Their tiles come from CARTO, who then see where you drove."
)
@jobs_option
@log_options
def survey_map(
    *,
    paths: tuple[Path, ...],
    output: Path,
    previous: Path | None,
    roads: tuple[Path, ...],
    bundle: Path | None,
    streets: bool,
    options: LogOptions,
) -> None:
    """List and map the leaks in logs, state folders, snapshots or a fleet's collected reports.

    \b
    Example:
      roadwatch map surveys/ --inlet-delay 4 -o survey.html
    """
    writers: dict[str, Callable[[Findings], bytes | Iterator[bytes]]] = {".csv": leaks_csv, ".gpkg": survey_geopackage}
    writers |= dict.fromkeys((".html", ".htm"), partial(survey_page, streets=streets))
    writers |= {".gpx": leaks_gpx, ".kml": leaks_kml, ".geojson": survey_geojson, ".json": survey_geojson}
    if output.suffix.lower() not in writers:
        raise RoadwatchError(
            f"Cannot tell what to write as {output.name}. End its name in .html, .csv, .gpx, .kml, .geojson or .gpkg."
        )
    check_not_an_input(output, [*paths, *roads, previous, bundle, options.track])
    for repository in filter(is_repository, paths):
        refuse_if_served(output, repository, "fleet's leaks")
    earlier_rows = read_previous(previous) if previous else None
    own_roads = read_roads(roads) if roads else None
    with atomic_write(output) as file:
        survey = gather(paths, shared_bundle(bundle), options)
        findings = findings_of(survey, earlier_rows, own_roads)
        content = writers[output.suffix.lower()](findings)
        file.writelines([content] if isinstance(content, bytes) else content)
    _advise(findings)
    click.echo("\n".join(map(printable, filter(None, _summary(findings, output)))))


def _advise(findings: Findings) -> None:
    drives = findings.survey.drives
    if drives and not any(trace.placed.any() for trace in drives):
        log.warning("No frame has a position. Join a GPS track with --track.")
    elif findings.delay_advice:
        log.warning(printable(findings.delay_advice))
    elif any(trace.sightings and not trace.inlet_delay_s for trace in drives):
        log.info("Plumes are placed where they were read. Give the inlet's lag with --inlet-delay to move them back.")
    if findings.coverage.share == 0 and findings.coverage.surveyed_km:
        log.warning("The survey reached none of your roads. Check the file's area and its projection.")


def _summary(findings: Findings, output: Path) -> Iterator[str]:
    yield findings.quality_text
    doubted = findings.doubted_drives
    yield from (f"  {drive_name(one)} is {one.quality}. {'. '.join(one.doubts)}." for one in doubted[:_DRIVES_NAMED])
    yield "  The page and the GeoJSON name the others." * (len(doubted) > _DRIVES_NAMED)
    plumes, verified = len(findings.survey.sightings), sum(row.verified for row in findings.rows if row.plumes)
    yield f"Wrote {output}. Plumes: {plumes:,}. Leaks verified by two or more passes: {verified:,}."
    if (distances_km := findings.distances_km)["road_km"] is not None:
        yield "Surveyed: {surveyed_km:,.1f} km. Driven blind: {blind_km:,.1f} km.".format_map(distances_km)
        yield "Distinct road: {road_km:,.1f} km, of which {twice_km:,.1f} km had two passes.".format_map(distances_km)
    yield findings.roads_text
    if minutes := findings.minutes_without_fix:
        yield f"Time with no GPS fix: {minutes:,} min."
    for what, apart in (("with no position", findings.unplaced), ("too wide for a street leak", findings.area_sources)):
        if apart:
            highest_ppm = max(sighting.plume.max_ch4_ppm for sighting in apart)
            yield f"Plumes {what}: {len(apart):,}, up to {highest_ppm:.2f} ppm. The page and GeoJSON list them apart."
    yield from findings.totals.sentences()
    yield findings.statuses_text

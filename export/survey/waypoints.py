"""Leaks as GPX and KML waypoints, for navigation devices and map apps. GPX has the roads still to drive too."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edge.recordings.output import printable
from export.survey.findings import Findings
from export.survey.rows import ORIGIN_WORDS, LeakRow


def leaks_gpx(findings: Findings) -> bytes:
    gpx = Element("gpx", version="1.1", creator="roadwatch", xmlns="http://www.topografix.com/GPX/1/1")
    _add_texts(SubElement(gpx, "metadata"), desc=findings.quality_text)
    for row in findings.rows:
        waypoint = SubElement(gpx, "wpt", lat=f"{row.lat:.6f}", lon=f"{row.lon:.6f}")
        # Some devices show only the comment, and others only the description.
        _add_texts(waypoint, name=_name(row), cmt=_description(row), desc=_description(row), sym=_symbol(row))
    tracks = bytearray()
    for stretch in findings.coverage.still_to_drive():
        track = Element("trk")
        _add_texts(track, name=printable(f"To drive: {stretch.street}".removesuffix(": ")))
        segment = SubElement(track, "trkseg")
        for lat, lon in stretch.lat_lon.tolist():
            SubElement(segment, "trkpt", lat=f"{lat:.6f}", lon=f"{lon:.6f}")
        # A city has very many stretches, and an element takes far more memory than its text.
        tracks += tostring(track, "utf-8") + b"\n"
    return _document(gpx).replace(b"</gpx>", tracks + b"</gpx>")


def leaks_kml(findings: Findings) -> bytes:
    kml = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = SubElement(kml, "Document")
    _add_texts(document, name="Methane leaks")
    for row in findings.rows:
        placemark = SubElement(document, "Placemark")
        _add_texts(placemark, name=_name(row), description=_description(row))
        _add_texts(SubElement(placemark, "Point"), coordinates=f"{row.lon:.6f},{row.lat:.6f}")
    return _document(kml)


def _name(row: LeakRow) -> str:
    return printable(f"{row.rank} {row.id} {row.street}".strip())


def _description(row: LeakRow) -> str:
    """Describe the leak in numbers and our own words alone, since map apps read a description as HTML."""
    sentences = (
        row.status.capitalize() if row.status in ("new", "still there") else "",
        "Verified" if row.verified else "Not verified",
        "Probably a stronger leak's drifting gas" * bool(row.drift_of),
        f"The data is {row.data_quality}" * (row.data_quality in ("doubtful", "unusable")),
        row.passes_text,
        ", ".join(filter(None, (row.rate_text, row.range_text))),
        ORIGIN_WORDS[row.origin] if row.origin else "",
    )
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def _symbol(row: LeakRow) -> str:
    """Name the waypoint's symbol as Garmin does, since most devices and apps know those names."""
    return "Flag, Green" if row.status == "not found" else "Flag, Red" if row.verified else "Flag, Blue"


def _add_texts(parent: Element, **texts: str) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = text


def _document(root: Element) -> bytes:
    indent(root)
    return bytes(tostring(root, "UTF-8", xml_declaration=True))

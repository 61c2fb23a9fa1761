"""A leak as the crew's list states it. Every output is written from these rows, so that none contradicts another."""

import hashlib
from collections.abc import Container
from typing import Any, Literal

import msgspec

from edge.monitors.methane.emission import rough_text, size_class
from edge.monitors.methane.origin import Origin
from export.survey.leaks import Leak
from export.survey.trace import Quality
from export.times import calendar_text, calendar_time

Status = Literal["new", "still there", "not found", "not driven past", "unclear"]

ORIGIN_WORDS = {
    "gas": "Pipeline gas",
    "biogenic": "Sewer or landfill gas",
    "combustion": "Exhaust",
    None: "Origin not known",
}
_BASIS_WORDS = {"area": ", from plume area", "height": ", from height alone"}
_ID_CHARACTERS = "ACDEFHJKMNPRTUVWXY3479"  # Look-alikes such as O and 0, or S and 5, are left out.


class LeakRow(msgspec.Struct, kw_only=True):
    rank: int = 0
    verified: bool = False
    passes: int = 0
    """Only the passes on which the leak was seen count here."""
    plumes: int = 0
    lat: float
    lon: float
    size: str | None = None
    emission_l_per_min: float | None = None
    emission_low_l_per_min: float | None = None
    emission_high_l_per_min: float | None = None
    area_emission_l_per_min: float | None = None
    max_ch4_ppm: float | None = None
    enhancement_ppm: float | None = None
    first_seen_utc: str | None = None
    last_seen_utc: str | None = None
    seen_by: str = ""
    marks: str = ""
    id: str = ""
    status: Status | None = None
    """The status compares the leak with an earlier list, and is None if no list was given."""
    passes_driven: int = 0
    size_from: str | None = None
    origin: Origin | None = None
    ethane_percent: float | None = None
    ethane_uncertainty_percent: float | None = None
    street: str = ""
    data_quality: Quality | None = None
    drift_of: str = ""
    """The id of the stronger leak whose gas this seems to be."""
    detection_chance: float | None = None
    """For a leak that was not found, the chance that those passes would have seen it."""
    history: str = ""
    own_columns: dict[str, str] = {}
    """The user's own cells in an earlier list, by their headings."""

    def cells(self) -> dict[str, Any]:
        cells = msgspec.structs.asdict(self)
        own: dict[str, str] = cells.pop("own_columns")
        return cells | own

    @property
    def rate_text(self) -> str:
        if self.emission_l_per_min is None:
            return "No size"
        return f"About {rough_text(self.emission_l_per_min)} L/min"

    @property
    def range_text(self) -> str:
        low, high = self.emission_low_l_per_min, self.emission_high_l_per_min
        if low is None or high is None:
            return ""
        return f"likely {rough_text(low)} to {rough_text(high)}" + _BASIS_WORDS.get(self.size_from or "", "")

    @property
    def passes_text(self) -> str:
        driven = f"{self.passes_driven:,} pass{'es' * (self.passes_driven != 1)}"
        if self.status == "not driven past":
            return "Not driven past"
        if self.status == "not found":
            worth = f", which would see it {self.detection_chance or 0:.0%} of the time"
            return f"Not found on {driven}" + worth * bool(self.detection_chance)
        if self.status == "unclear" and not self.plumes:
            return "Unclear: the analyser was in doubt, or other gas covered the place"
        if self.passes:
            return f"Seen on {self.passes:,} of {driven}" + ", counting faint rises" * (self.plumes < self.passes)
        return "Seen only at a stop" + f", and not on {driven}" * bool(self.passes_driven)


def leak_row(leak: Leak) -> LeakRow:
    """Make a leak's row, but leave out its rank, id and status, which depend on the rest of the list."""
    plumes = [sighting.plume for sighting in leak.sightings]
    times_s = [time_s for plume in plumes if (time_s := calendar_time(plume.start))]
    row = LeakRow(
        verified=leak.verified,
        passes=leak.passes_seen,
        passes_driven=len(leak.passes),
        plumes=len(plumes),
        lat=round(leak.position[0], 6),
        lon=round(leak.position[1], 6),
        max_ch4_ppm=round(max(plume.max_ch4_ppm for plume in plumes), 3),
        enhancement_ppm=round(leak.enhancement_ppm, 3),
        first_seen_utc=calendar_text(min(times_s, default=None)),
        last_seen_utc=calendar_text(max(times_s, default=None)),
        seen_by="; ".join(dict.fromkeys(sighting.seen_by for sighting in leak.sightings)),
        marks=" ".join(sorted({mark for plume in plumes for mark in plume.marks})),
        data_quality=leak.quality,
        **leak.signature._asdict(),
    )
    if size := leak.size:
        row.size, row.size_from = size_class(size.l_per_min), size.basis
        row.emission_l_per_min, row.emission_low_l_per_min, row.emission_high_l_per_min = (
            float(f"{size.l_per_min * factor:.3g}") for factor in (1, 1 / size.factor, size.factor)
        )
        row.area_emission_l_per_min = row.emission_l_per_min if size.basis == "area" else None
    return row


def new_id(row: LeakRow, taken: Container[str]) -> str:
    """Derive an id from the place, so that two crews' lists can be merged, and nobody takes the id for a rank."""
    digest = f"{row.lat:.6f},{row.lon:.6f}".encode()
    while True:
        digest = hashlib.sha256(digest).digest()
        name = "L-" + "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest[:6])
        if name not in taken:
            return name

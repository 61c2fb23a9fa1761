"""The one file that joins a gateway to a fleet. The office writes it, and `roadwatch setup` reads it."""

import msgspec

ENROLMENT_FORMAT_VERSION = 1
MAX_ENROLMENT_BYTES = 2**20


class Enrolment(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = ENROLMENT_FORMAT_VERSION
    vehicle: str
    broker_host: str
    broker_port: int
    broker_tls: bool
    topic_prefix: str
    password: str | None
    """There is none for a broker that the office does not run."""
    broker_authority: str | None
    update_url: str
    update_authority: str | None
    """Each authority is PEM text. Without one, the system's own are trusted."""
    root: str
    """The text of the repository's root.json."""

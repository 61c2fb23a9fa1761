"""`roadwatch install`: a bundle from a local file."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any

import click

from edge.bundle.archive import MAX_EXPANDED_BYTES, open_archive
from edge.bundle.manifest import BundleError
from edge.commands.options import state_option
from edge.system.state import StateFolder
from edge.update.settings import Terms
from edge.update.staging import deliver, describe_outcome, open_store, vet
from firmware_bridge.files import write_file
from firmware_bridge.flags import PATH, flags_of

log = logging.getLogger(__name__)


@click.command()
@click.argument("bundle", type=PATH)
@state_option
@click.option(
    "--memory-budget",
    "budget_mib",
    metavar="MIB",
    type=click.FloatRange(min=1),
    help="The most memory that the daemon may use.  [default: what it last ran with]",
)
@flags_of(Terms, "term_changes")
def install(bundle: Path, state: Path | None, budget_mib: float | None, term_changes: dict[str, Any]) -> None:
    """Check a local bundle and make it the active one. A running daemon first proves it in shadow.

    \b
    Example:
      roadwatch install fleet.bundle --state /var/lib/roadwatch
    """
    with open_archive(bundle):  # What is plainly no bundle is refused before anything is written.
        if bundle.stat().st_size > MAX_EXPANDED_BYTES:
            raise BundleError(f"it is over the limit of {MAX_EXPANDED_BYTES >> 20} MiB")
    data = bundle.read_bytes()
    sha256 = hashlib.sha256(data).hexdigest()
    with open_store(StateFolder.at(state)) as store:
        try:
            write_file(store.bundle_path(sha256), data)
            attempt = f"install-{os.urandom(4).hex()}"  # Asking again by hand is always a new attempt.
            offer = vet(store, sha256, bundle.name, attempt, Terms(**term_changes), budget_mib)
            click.echo(describe_outcome(deliver(store, offer, by_technician=True), offer.version))
        finally:
            store.prune()
        if (check := store.check.read()) and check.sha256 not in (None, sha256):
            log.warning("The fleet's plan gives this vehicle %s, and its next update returns to that.", check.version)

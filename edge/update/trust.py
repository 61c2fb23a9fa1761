"""From the root of trust to a verified plan, through The Update Framework."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from tuf.api import exceptions
from tuf.api.metadata import Metadata, Root, TargetFile
from tuf.ngclient import FetcherInterface, Updater

from edge.update.fetch import AbsentError, NotNowError, Remote, holds
from edge.update.repository import MAX_PLAN_BYTES, METADATA, PLAN_TARGET, Plan, decode_plan, plan_name, stamp_of
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import sync_folder, write_file

MAX_METADATA_BYTES = 64 * 1024
MAX_CLOCK_LAG_S = 86_400
"""A clock further behind the latest signature than this would make expired metadata look valid."""
_ANCHOR = "anchor.json"


class _Fetcher(FetcherInterface):
    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def _fetch(self, url: str) -> Iterator[bytes]:
        try:
            yield self._remote.read(url, MAX_METADATA_BYTES)
        except AbsentError as error:
            if url.endswith(".root.json"):  # This is how TUF learns that it has the newest root.
                raise exceptions.DownloadHTTPError(str(error), 404) from error
            raise


def verified_plan(remote: Remote, folder: Path, given_root: Path | None) -> Plan:
    """Return the fleet's current plan. `folder` keeps what was verified, so that a replay of older metadata is refused.

    Raises RoadwatchError, or OSError.
    """
    anchor = _anchor(folder / _ANCHOR, given_root)
    with _in_plain_words(), _made_durable(folder):
        updater = Updater(str(folder), METADATA, fetcher=_Fetcher(remote), bootstrap=anchor)
        target = updater.get_targetinfo(PLAN_TARGET)
    if (newest_root := (folder / "root.json").read_bytes()) != anchor or not _is_root(folder / _ANCHOR):
        write_file(folder / _ANCHOR, newest_root)
    signed_at = stamp_of(Metadata.from_file(str(folder / "timestamp.json")).signed).signed_at
    if time.time() < signed_at - MAX_CLOCK_LAG_S:
        raise NotNowError(
            f"The clock is wrong: it says {_day(time.time())}, and the metadata was signed on {_day(signed_at)}. "
            "The update waits until the clock is set."
        )
    return decode_plan(_plan_document(remote, folder / PLAN_TARGET, target))


def trust_only(folder: Path, root: Path) -> None:
    """Forget the trusted fleet, and trust this root. Raises RoadwatchError, and changes nothing, for a bad one."""
    _fleet_of(root)
    document = root.read_bytes()
    shutil.rmtree(folder)
    folder.mkdir()
    sync_folder(folder.parent)
    write_file(folder / _ANCHOR, document)


def _plan_document(remote: Remote, path: Path, target: TargetFile | None) -> bytes:
    if target is None or "sha256" not in target.hashes or target.length > MAX_PLAN_BYTES:
        raise RoadwatchError(f"The repository has no signed plan within the limit of {MAX_PLAN_BYTES >> 20} MiB.")
    sha256 = target.hashes["sha256"]
    if not holds(path, sha256):
        remote.download(plan_name(sha256), path, target.length, sha256)
    return path.read_bytes()


def _anchor(stored: Path, given: Path | None) -> bytes:
    """Return the root to start from. Once a vehicle has one, only a rotation that it signed can replace it."""
    enrolled = _is_root(stored)
    if enrolled and given and given.exists() and _fleet_of(given) != _fleet_of(stored):
        raise RoadwatchError(
            f"{given} holds the keys of another fleet than the one that this vehicle trusts. "
            "To move the vehicle to that fleet, add --reset-trust."
        )
    if enrolled:
        return stored.read_bytes()
    if given is None:
        raise RoadwatchError(
            "This vehicle has no root of trust yet. Name the fleet's root.json with --root, or `root` under [update]."
        )
    _fleet_of(given)
    return given.read_bytes()


def _fleet_of(root_file: Path) -> str:
    with root_file.open("rb") as file, suppress(exceptions.RepositoryError):
        root = Metadata.from_bytes(file.read(MAX_METADATA_BYTES))
        if isinstance(root.signed, Root):
            root.signed.verify_delegate(Root.type, root.signed_bytes, root.signatures)
            return stamp_of(root.signed).fleet
    raise RoadwatchError(f"{root_file} is not a signed root of trust. Use the root.json that `fleet init` wrote.")


def _is_root(path: Path) -> bool:
    with suppress(RoadwatchError, FileNotFoundError):
        return bool(_fleet_of(path))
    return False


@contextmanager
def _made_durable(folder: Path) -> Iterator[None]:
    """python-tuf never syncs, and metadata lost to a power cut would let older metadata be replayed."""
    try:
        yield
    finally:
        for stray in folder.glob("tmp*"):
            stray.unlink()
        for path in (*folder.glob("root_history/*.json"), *folder.glob("*.json")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        for path in (*folder.glob("root_history"), folder):
            sync_folder(path)


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except exceptions.ExpiredMetadataError as error:
        raise NotNowError(
            f"The metadata has expired ({error}) by this clock, which says {_day(time.time())}. "
            "If the clock is right, the operator must run `roadwatch fleet renew`."
        ) from error
    except exceptions.UnsignedMetadataError as error:
        raise RoadwatchError(
            f"The metadata's signature is not by a key that this vehicle trusts ({error}): "
            "it was changed, or belongs to another fleet."
        ) from error
    except exceptions.BadVersionNumberError as error:
        raise RoadwatchError(
            f"The metadata is older than what this vehicle has seen ({error}): it is a replay, or a stale copy."
        ) from error
    except (exceptions.RepositoryError, exceptions.DownloadError) as error:
        raise RoadwatchError(f"The metadata was changed or damaged: {error}.") from error


def _day(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d}"

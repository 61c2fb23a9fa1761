"""Reading a repository from a server or a folder, within limits on size, time and retries. It trusts nothing."""

import hashlib
import io
import itertools
import os
import signal
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from edge.system.tls import tls_context
from edge.update.settings import UpdateSettings
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import sync_folder
from firmware_bridge.limits import READ_BYTES


class FetchError(RoadwatchError):
    """The repository was out of reach, or a download broke."""


class AbsentError(FetchError):
    """The repository has no such file, so asking again is of no use."""


class StalledError(FetchError):
    """Too little arrived for too long."""


class WrongBytesError(RoadwatchError):
    """What arrived is not what was signed."""


class NotNowError(RoadwatchError):
    """The metadata has expired or the clock is wrong. The update waits until that is mended."""


MIN_BYTES_A_STALL = 2048
"""Less than this in `stall_s` is a stall, so a trickle cannot hold a check until its deadline."""
RETRY_PAUSE_S = 0.5
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)  # Object stores answer 403 for a file that is not there.


def is_web_address(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def holds(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, req: Any, fp: IO[bytes], code: int, msg: str, headers: Any, newurl: str) -> Any:
        fp.close()  # urllib would read the body to its end, however long.
        return super().redirect_request(req, fp, code, msg, headers, newurl) if is_web_address(newurl) else None


class Remote:
    """One check's access to a repository. Use it from the main thread, since a signal enforces its time limits."""

    def __init__(self, settings: UpdateSettings) -> None:
        """Raises RoadwatchError, or OSError."""
        self._settings = settings
        self._deadline_s = time.monotonic() + settings.deadline_s
        self._opener = _web_opener(settings) if is_web_address(settings.url) else None
        if not self._opener and not Path(settings.url).is_dir():
            raise FetchError(f"{settings.url} is neither a folder nor an http or https address. Is the stick mounted?")

    def read(self, name: str, max_bytes: int) -> bytes:
        """Return the whole of a small file. Raises FetchError or WrongBytesError."""
        buffer = io.BytesIO()
        self._fetch(name, buffer, max_bytes, resume=False)
        return buffer.getvalue()

    def download(self, name: str, path: Path, size_bytes: int, sha256: str) -> None:
        """Put a file with this digest at `path`, going on from any part that an earlier run left.

        Raises FetchError, WrongBytesError or OSError.
        """
        part = path.with_suffix(".part")
        had_part = part.exists()
        try:
            with part.open("ab") as file:
                if file.tell() < size_bytes:
                    self._fetch(name, file, size_bytes, resume=True)
                file.flush()
                os.fsync(file.fileno())
            if not holds(part, sha256):
                raise WrongBytesError(f"{name} does not match its signed hash: it was changed or damaged.")
        except WrongBytesError:
            part.unlink()
            if not had_part:
                raise
            self.download(name, path, size_bytes, sha256)  # A power cut may have spoiled the earlier part.
        else:
            part.replace(path)
            sync_folder(path.parent)

    def _fetch(self, name: str, file: IO[bytes], max_bytes: int, *, resume: bool) -> None:
        for retry in itertools.count():
            had_bytes = file.tell()
            try:
                with self._watchdog(name) as progressed:
                    return self._copy(name, file, max_bytes, resume, progressed)
            except FetchError as error:
                stuck = isinstance(error, StalledError) and file.tell() < had_bytes + MIN_BYTES_A_STALL
                out_of_time = time.monotonic() + RETRY_PAUSE_S * (retry + 1) >= self._deadline_s
                if stuck or out_of_time or isinstance(error, AbsentError) or retry == self._settings.retries:
                    raise
            time.sleep(RETRY_PAUSE_S * (retry + 1))
        return None

    def _copy(self, name: str, file: IO[bytes], max_bytes: int, resume: bool, progressed: Callable[[], None]) -> None:
        try:
            stream, start = self._open(name, file.tell() if resume else 0)
            with stream:
                file.truncate(file.seek(start))
                while chunk := stream.read1(READ_BYTES):
                    before = file.tell()
                    if before + len(chunk) > max_bytes:
                        raise WrongBytesError(f"{name} runs on past its length limit of {max_bytes:,} bytes.")
                    file.write(chunk)
                    if file.tell() // MIN_BYTES_A_STALL > before // MIN_BYTES_A_STALL:
                        progressed()
                if getattr(stream, "length", None) or (resume and file.tell() < max_bytes):
                    raise FetchError(f"The download of {name} broke off after {file.tell():,} bytes.")
        except HTTPError as error:
            error.close()
            kind = AbsentError if error.code in _ABSENT else FetchError
            raise kind(f"{self._settings.url} answers HTTP {error.code} for {name}.") from error
        except FileNotFoundError as error:
            raise AbsentError(f"{self._settings.url} has no {name}. Is it a whole copy of the repository?") from error
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise FetchError(f"Cannot fetch {name} from {self._settings.url}: {str(cause)[:200]}.") from error

    def _open(self, name: str, start: int) -> tuple[io.BufferedIOBase, int]:
        """Return a stream and the byte that it starts at, which is 0 if the server cannot resume."""
        if self._opener is None:
            file = Path(self._settings.url, name).open("rb")  # noqa: SIM115  (the caller closes it)
            return file, file.seek(start)
        headers = {"User-Agent": "roadwatch"} | ({"Range": f"bytes={start}-"} if start else {})
        response = self._opener.open(urllib.request.Request(f"{self._settings.url.rstrip('/')}/{name}", None, headers))
        return response, start if response.status == HTTPStatus.PARTIAL_CONTENT else 0

    @contextmanager
    def _watchdog(self, name: str) -> Iterator[Callable[[], None]]:
        """A socket's timeout starts again with every byte, headers included, so only a timer bounds a transfer."""
        settings = self._settings

        def give_up(*_: object) -> None:
            if time.monotonic() >= self._deadline_s:
                raise StalledError(f"The download of {name} timed out at {settings.deadline_s:g} s. It will resume.")
            raise StalledError(f"The download of {name} stalled: it was too slow for {settings.stall_s:g} s.")

        def rearm() -> None:
            signal.setitimer(signal.ITIMER_REAL, max(min(settings.stall_s, self._deadline_s - time.monotonic()), 1e-3))

        earlier_timer = signal.setitimer(signal.ITIMER_REAL, 0)
        earlier_handler = signal.signal(signal.SIGALRM, give_up)
        try:
            rearm()
            yield rearm
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, earlier_handler)
            signal.setitimer(signal.ITIMER_REAL, *earlier_timer)


def _web_opener(settings: UpdateSettings) -> urllib.request.OpenerDirector:
    try:
        address = urlsplit(settings.url)
        if "@" in address.netloc or address.query or address.fragment:
            raise ValueError("it can hold no password, query or fragment")
        context = tls_context(settings.ca_file)
    except ValueError as error:
        raise RoadwatchError(f"The repository's address cannot be used: {error}.") from error
    except OSError as error:
        raise RoadwatchError(f"Cannot load {settings.ca_file}: {error.strerror}. It must be a PEM file.") from error
    return urllib.request.build_opener(_Redirects, urllib.request.HTTPSHandler(context=context))

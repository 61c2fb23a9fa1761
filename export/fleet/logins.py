"""The logins of vehicles and people. Only hashes are kept, all in the form that Mosquitto's password file has."""

import hashlib
import hmac
import os
import re
from base64 import b64decode, b64encode
from typing import NamedTuple

from msgspec.structs import replace

from export.fleet.database import Reports
from firmware_bridge.errors import RoadwatchError

MIN_PASSWORD_CHARACTERS = 10
_ROUNDS_FOR_PEOPLE = 210_000
_ROUNDS_FOR_MACHINES = 101
"""A random password of 256 bits needs no slow hash, and a whole fleet may reconnect at once."""
_NOBODYS_HASH = f"$7${_ROUNDS_FOR_PEOPLE}$AAAA$"


class Person(NamedTuple):
    name: str
    may_act: bool
    password_hash: str = ""

    @property
    def has_signed_in(self) -> bool:
        return bool(self.password_hash)


def hashed(password: str, rounds: int = _ROUNDS_FOR_MACHINES, salt: bytes = b"") -> str:
    salt = salt or os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, rounds)
    return f"$7${rounds}${b64encode(salt).decode()}${b64encode(digest).decode()}"


def put_vehicle(reports: Reports, name: str, password: str | None) -> bool:
    """Add a vehicle to the fleet, or take a retired one back. Returns whether that replaced a login."""
    database = reports.connection
    database.execute("INSERT OR IGNORE INTO vehicles VALUES (?, '{}')", (name,))
    reports.put_vehicles({name: replace(reports.known_vehicle(name), retired=None, heard_since_retired=None)})
    is_again = database.execute("DELETE FROM logins WHERE vehicle = ?", (name,)).rowcount > 0
    if password:
        database.execute("INSERT INTO logins VALUES (?, ?)", (name, hashed(password)))
    return is_again


def vehicle_logins(reports: Reports) -> dict[str, str]:
    """The password hash of each vehicle that is not retired."""
    query = "SELECT vehicle, password_hash FROM logins JOIN vehicles ON id = vehicle"
    return dict(reports.connection.execute(f"{query} WHERE json_extract(report, '$.retired') IS NULL"))


def put_person(reports: Reports, name: str, password: str, *, may_act: bool) -> None:
    """Raises RoadwatchError."""
    if not re.fullmatch(r"\w[\w.@ -]{0,63}", name):
        raise RoadwatchError("A name is up to 64 letters, digits, spaces and the marks `.@-_`.")
    if len(password) < MIN_PASSWORD_CHARACTERS:
        raise RoadwatchError(f"A password has at least {MIN_PASSWORD_CHARACTERS} characters.")
    row = name, hashed(password, _ROUNDS_FOR_PEOPLE), may_act
    reports.connection.execute("REPLACE INTO people VALUES (?, ?, ?)", row)


def remove_person(reports: Reports, name: str) -> None:
    """Raises RoadwatchError."""
    if not reports.connection.execute("DELETE FROM people WHERE name = ?", (name,)).rowcount:
        raise RoadwatchError(f"Nobody is called {name!r}. These can sign in: {', '.join(people(reports)) or 'nobody'}.")


def people(reports: Reports) -> dict[str, Person]:
    rows = reports.connection.execute("SELECT name, may_act, password_hash FROM people ORDER BY name")
    return {name: Person(name, bool(may_act), password_hash) for name, may_act, password_hash in rows}


def is_password_of(person: Person | None, password: str) -> bool:
    """It takes as long for an unknown name, so that its time does not tell who has a login."""
    kept = person.password_hash if person else _NOBODYS_HASH
    _, _, rounds, salt, _ = kept.split("$")
    return hmac.compare_digest(hashed(password, int(rounds), b64decode(salt)), kept)

"""Adding to a config file. Whatever else it holds is kept, with its comments."""

import shutil
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import tomlkit

from edge.daemon.config import Config, board_name, load_config
from edge.system.enrolment import Enrolment
from edge.system.systemd import DAEMON_USER
from edge.system.toml_text import toml_pairs
from firmware_bridge.files import write_file


class ConfigFile:
    def __init__(self, path: Path, template: Path | None = None) -> None:
        """A config that is not there yet starts as the template. Raises RoadwatchError or OSError."""
        self.path = path
        start = path if path.exists() else template
        self.config = load_config(start) if start else Config()
        self._document = tomlkit.parse(start.read_text("utf-8-sig") if start else "")

    @property
    def vehicle(self) -> str:
        return str(self._document.get(_as_typed("vehicle", self._document)) or board_name())

    def join_fleet(self, enrolment: Enrolment) -> None:
        def beside(name: str, text: str | None) -> str | None:
            if text is not None:
                _write_for_daemon(self.path.with_name(name), text)
            return None if text is None else name

        broker = {"host": enrolment.broker_host, "port": enrolment.broker_port, "tls": enrolment.broker_tls}
        broker |= {"topic_prefix": enrolment.topic_prefix, "ca_file": beside("broker.pem", enrolment.broker_authority)}
        if enrolment.password:
            broker |= {"username": enrolment.vehicle, "password_file": beside("mqtt-password", enrolment.password)}
        update = {"url": enrolment.update_url, "root": beside("root.json", enrolment.root)}
        update["ca_file"] = beside("office.pem", enrolment.update_authority)
        self.set({"vehicle": enrolment.vehicle})
        self.set(broker, "mqtt")
        self.set(update, "update")

    def add_source(self, kind: str, table: Mapping[str, Any]) -> None:
        taken = {name.lower() for name in self._table("sources")}
        name = next(name for number in count(1) if (name := kind + f"-{number}" * (number > 1)) not in taken)
        self.set(tomlkit.parse("\n".join(toml_pairs(table))), "sources", name)

    def set(self, values: Mapping[str, Any], *place: str) -> None:
        """Set keys of the table at that place. A value of None removes its key."""
        table = self._table(*place)
        for key, value in values.items():
            if value is None:
                table.pop(_as_typed(key, table), None)
            else:
                table[_as_typed(key, table)] = value

    def save(self) -> None:
        """The file is replaced only by one that the daemon can read. Raises RoadwatchError or OSError."""
        draft, text = self.path.with_suffix(".new"), tomlkit.dumps(self._document)
        _write_for_daemon(draft, text)
        self.config = load_config(draft)
        _write_for_daemon(self.path, text)
        draft.unlink()

    def _table(self, *place: str) -> MutableMapping[str, Any]:
        table: MutableMapping[str, Any] = self._document
        for name in place:
            table = table.setdefault(_as_typed(name, table), tomlkit.table())
        return table


def _as_typed(key: str, table: Mapping[str, Any]) -> str:
    """A user may write keys in any letter case."""
    return key if key in table else next((typed for typed in table if typed.lower() == key), key)


def _write_for_daemon(path: Path, text: str) -> None:
    """Only its owner may read it, and the daemon's group where there is one."""
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    write_file(path, text.encode(), 0o600)
    with suppress(LookupError, PermissionError):
        shutil.chown(path, group=DAEMON_USER)
        path.chmod(0o640)

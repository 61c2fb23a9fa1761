"""An operator, who can also sign what `fleet publish` would refuse."""

import hashlib

from click.testing import CliRunner

from edge.update.repository import Release
from edge.update.settings import Terms
from export.fleet import planning
from export.fleet.commands import fleet
from export.fleet.keys import Keys
from export.fleet.publisher import create_repository, open_publisher
from export.fleet.repository import read_repository
from tests.edge.update.rig import SHORT_TRIALS, level_bundle

KEYLESS = ("status", "collect", "alarms", "label", "close", "retire", "clips", "page", "enrol")


class Operator:
    def __init__(self, folder):
        self.repo, self.keys = folder / "repo", Keys(folder / "keys")
        self.root = self.repo / "root.json"
        if not self.repo.exists():
            create_repository(self.repo, self.keys)

    @property
    def plan(self):
        return read_repository(self.repo).plan

    def publisher(self):
        return open_publisher(self.repo, self.keys)

    def publish(self, version, data=None, percent=100, monitors=("methane",)):
        """Returns the served bundle's path."""
        data = data or level_bundle(version)
        sha256, terms = hashlib.sha256(data).hexdigest(), Terms(**SHORT_TRIALS)
        release = Release(version=version, sha256=sha256, size_bytes=len(data), monitors=monitors, terms=terms)
        with self.publisher() as publisher:
            publisher.store_bundle(data)
            plan = planning.with_release(publisher.published.plan, release)
            publisher.sign(planning.with_percent(plan, version, percent))
        return self.repo / "bundles" / f"{sha256}.bundle"

    def change(self, edit, *arguments):
        with self.publisher() as publisher:
            publisher.sign(edit(publisher.published.plan, *arguments))

    def command(self, name, *arguments):
        """A `roadwatch fleet` command in this process, which spares a test the imports. Returns what it printed."""
        keys = () if name in KEYLESS else ("--keys", self.keys.folder)
        words = [name, *map(str, (self.repo, *arguments, *keys))]
        done = CliRunner().invoke(fleet, words, catch_exceptions=False, standalone_mode=False)
        return done.stdout

    def bundle_file(self, version, **options):
        path = self.repo.with_name("next.bundle")
        path.write_bytes(level_bundle(version, **options))
        return path

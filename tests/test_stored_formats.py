"""What a release stored opens in every later one. The samples are never made again: a new version adds a folder."""

import json
import re
import shutil
import sqlite3
import time
import zipfile
from collections import Counter, defaultdict
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.signer import SSlibKey

from edge.commands.update import update
from edge.daemon.config import load_config
from edge.journal.store import JournalStore
from edge.recordings.journals import read_events, read_journal
from edge.scoring.states import SourceStates
from edge.system.state import StateFolder
from edge.update.repository import Plan
from edge.update.status import read_status
from export.fleet import publisher
from export.fleet.database import open_reports
from export.fleet.keys import Keys
from export.fleet.logins import is_password_of, people, vehicle_logins
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.wire.packets import CRC_BYTES, seal, unseal
from tests.edge.daemon.rig import Rig
from tests.export.fleet.signing import Operator
from tests.support import assert_same_records, json_lines, refusal, roadwatch

SAMPLES = Path(__file__).parent / "samples/v1"
SAMPLES_V2, SAMPLES_V3 = SAMPLES.with_name("v2"), SAMPLES.with_name("v3")
WHILE_THE_METADATA_HELD = datetime(2027, 1, 10, tzinfo=UTC)
NEWER = r"format version 99\b.* newer than this roadwatch reads"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples", symlinks=True))


def scored(log, bundle="sample.bundle"):
    return json_lines(roadwatch("score", log, "--bundle", bundle).stdout)


def cut_to(record, stored):
    """A later release may add fields."""
    return {key: cut_to(record[key], stored[key]) for key in stored} if isinstance(stored, dict) else record


def assert_as_stored(records, stored):
    assert_same_records([cut_to(*pair) for pair in zip(records, stored, strict=True)], stored)


def stored_frames(*keys):
    frames = [record for record in json_lines(Path("records.jsonl").read_text()) if record["type"] == "frame"]
    return [{key: frame[key] for key in keys} for frame in frames]


def test_the_bundle_gives_the_records_that_it_gave():
    assert_as_stored(scored("frames.csv"), json_lines(Path("records.jsonl").read_text()))
    assert "sample" in roadwatch("inspect", "sample.bundle").stdout


def test_the_model_folder_exports_and_gives_the_verdicts_that_it_gave():
    roadwatch("export", "model", "-o", "new.bundle")
    frames = [record for record in scored("frames.csv", "new.bundle") if record["type"] == "frame"]
    assert_as_stored(frames, stored_frames("seq", "paper"))


@pytest.mark.parametrize("journal", ["state", "snapshot.sqlite"])
def test_the_journal_gives_every_frame_and_event(journal):
    frames = Counter()
    for recording in read_journal(Path(journal)):
        for delivery in recording.deliveries:
            frames[delivery.source, delivery.block.layout.format] += len(delivery.block)
    assert frames == {("analyser", "csv"): 60, ("engine", "binary"): 60, ("gps", "nmea"): 30}
    events = Counter(event["event"] for event in read_events(Path(journal)))
    assert events == {"plume_started": 2, "plume": 1, "update_installed": 1, "source_lost": 3}
    (plume,) = (record for record in scored(journal) if record.get("event") == "plume")
    assert (plume["max_ch4_ppm"], plume["lat"]) == pytest.approx((6.1676, 41.6013), abs=1e-3)


def test_a_daemon_carries_on_in_the_state_folder():
    status = json.loads(roadwatch("status", "--state", "state", "--json").stdout)
    assert (status["bundle"], status["update"]["proven"], status["sources"]["gps"]["frames"]) == ("1.0", True, 30)
    with Rig(Path.cwd()) as rig:
        device = rig.device()
        daemon = rig.run_port(device, "--frames", 3)
        device.send_clean_air()
        daemon.wait()
    assert [frame["bundle"] for frame in daemon.frames()] == ["1.0"] * 3
    assert len(list(read_journal(Path("state")))) == 2


@pytest.mark.parametrize("journal", ["state/journal.sqlite", "snapshot.sqlite"])
def test_a_journal_of_version_2_gives_its_frames_and_an_open_episode_of_every_monitor(journal):
    path, frames = shutil.copytree(SAMPLES_V2, Path("v2")) / journal, Counter()
    for recording in read_journal(path):
        for delivery in recording.deliveries:
            frames[delivery.source] += len(delivery.block)
    assert frames == {"analyser": 43, "van": 280, "truck": 179}
    raised, states = {event["id"] for event in read_events(path)}, defaultdict(SourceStates)
    with closing(JournalStore(path, 2**24)) as store:
        store.prepare()
        for (source, monitor), data in store.states().items():
            assert states[source].restore(monitor, data)
    alarms = {alarm.monitor: alarm.id for each in states.values() for alarm in each.listed_alarms(each.by_monitor)}
    assert alarms.keys() == {"methane", "aps", "sensors", "air", "codes"}
    assert raised >= set(alarms.values())
    events = {event["id"]: event for event in read_events(path)}
    for monitor, memory in (item for source in states.values() for item in source.by_monitor.items()):
        for ended in msgspec.to_builtins(memory.alarms.close_all("person")):
            subject = {key: ended[key] for key in ("rule", "sensor", "address", "spn", "fmi") if key in ended}
            assert (ended["id"], subject.items() <= events[ended["id"]].items()) == (alarms[monitor], True)


def test_a_daemon_closes_the_plume_that_a_journal_of_version_2_left_open():
    with Rig(shutil.copytree(SAMPLES_V2, Path("v2").absolute())) as rig:
        (started,) = (event for event in read_events(rig.state) if event["event"] == "plume_started")
        plume = rig.run_port(rig.device()).until_events("plume")
    assert (plume["id"], plume["max_ch4_ppm"]) == (started["id"], 6.5)


@pytest.fixture
def version_3():
    """A truck's bus and a van's sensors were run with the demo's models and a rule, and reported to an office."""
    return shutil.copytree(SAMPLES_V3, Path("v3").absolute())


def test_a_bundle_and_a_journal_of_version_3_give_the_records_that_they_gave(version_3):
    records = scored(version_3 / "state", version_3 / "sample.bundle")
    frames, events = ([record for record in records if record["type"] == kind] for kind in ("frame", "event"))
    assert_as_stored(frames[29::30], json_lines((version_3 / "every-30th-frame.jsonl").read_text()))
    assert_as_stored(events, json_lines((version_3 / "events.jsonl").read_text()))


def test_a_model_folder_of_version_3_exports_and_names_the_sensor_that_it_named(version_3):
    roadwatch("export", version_3 / "sensors-model", "-o", "new.bundle")
    records = scored(version_3 / "state", "new.bundle")
    assert [each["sensor"] for each in records if each.get("id") == "sensors-1"] == ["manifold_kpa"]


def test_a_journal_of_version_3_holds_its_open_alarms(version_3):
    states = defaultdict(SourceStates)
    with closing(JournalStore(version_3 / "state/journal.sqlite", 2**24)) as store:
        store.prepare()
        assert all(states[source].restore(monitor, data) for (source, monitor), data in store.states().items())
    alarms = [alarm for each in states.values() for alarm in each.listed_alarms(each.by_monitor)]
    assert {alarm.monitor for alarm in alarms} >= {"air", "codes", "limits", "sensors"}
    assert {alarm.id for alarm in alarms} <= {event["id"] for event in read_events(version_3 / "state")}


def test_reports_of_version_3_give_their_alarms_labels_clips_and_logins(version_3):
    path = version_3 / "repo.reports.sqlite"
    alarms = json.loads(roadwatch("fleet", "alarms", "repo", "--reports", path, "--json").stdout)
    assert (len(alarms), [alarm["monitor"] for alarm in alarms if alarm["label"]]) == (8, ["aps"])
    assert [alarm["monitor"] for alarm in alarms if alarm["severity"] == "urgent"] == ["air"]
    roadwatch("fleet", "clips", "repo", "--reports", path, "-o", "clips")
    assert len(list(Path("clips/truck-1").iterdir())) == 5
    with open_reports(path) as reports:
        assert is_password_of(people(reports)["workshop"], "a sample password")
        assert list(vehicle_logins(reports)) == ["truck-1"]


def test_an_offices_addresses_and_an_enrolment_open(version_3):
    """The office's private keys are not kept, and the enrolment's password has been replaced."""
    shutil.copytree("repo", version_3 / "repo")
    roadwatch("fleet", "enrol", version_3 / "repo", "truck-2", "-o", version_3 / "truck-2.enrolment")
    for vehicle in ("truck-1", "truck-2"):
        path = Path(vehicle, "config.toml")
        roadwatch("setup", version_3 / f"{vehicle}.enrolment", "--config", path)
        config = load_config(path)
        assert (config.vehicle, config.mqtt.address) == (vehicle, "127.0.0.1:18883")


def test_the_repository_and_the_reports_give_the_fleets_status():
    status = json.loads(roadwatch("fleet", "status", "repo", "--json").stdout)
    reach = {release["version"]: release["reach"] for release in status["releases"]}
    assert reach == {"1.0": "100%, pinned: van-1", "2.0": "20%, group depot"}
    assert [(row["id"], row["bundle"], row["phase"]) for row in status["vehicles"]] == [("van-1", "1.0", "proven")]
    assert "update_installed  1.0" in roadwatch("fleet", "status", "repo", "--vehicle", "van-1").stdout


@pytest.mark.parametrize(
    ("arguments", "version"),
    [
        ("--config config.toml", "1.0"),
        ("--from repo --state state --vehicle van-2", "2.0"),
        ("--from repo --state new --vehicle van-2 --root repo/metadata/1.root.json", "2.0"),
    ],
)
def test_vehicles_old_and_new_follow_the_repository(arguments, version, monkeypatch):
    class Then(datetime):
        @classmethod
        def now(cls, tz=None):
            return WHILE_THE_METADATA_HELD

    monkeypatch.setattr("datetime.datetime", Then)
    monkeypatch.setattr(time, "time", WHILE_THE_METADATA_HELD.timestamp)
    CliRunner().invoke(update, arguments, catch_exceptions=False, standalone_mode=False)
    status = read_status(StateFolder(Path("new" if "new" in arguments else "state")))
    assert (status.bundle, status.check.version) == (version, version)


def write_keys_folder(format_version):
    """No private key is kept among the samples, so this spells the format out."""
    private = Ed25519PrivateKey.generate()
    key_id = SSlibKey.from_crypto(private.public_key()).keyid
    pem = private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    Path("keys").mkdir()
    Path(f"keys/targets-{key_id[:8]}.pem").write_bytes(pem)
    Path("keys/keys.json").write_text(json.dumps({"format_version": format_version, "first_root_sha256": "ab" * 32}))
    return key_id


def test_a_keys_folder_opens():
    key_id, keys = write_keys_folder(1), Keys(Path("keys"))
    assert (keys.first_root_sha256(), keys.signer("targets", key_id).public_key.keyid) == ("ab" * 32, key_id)


def test_the_config_loads():
    config = load_config(Path("config.toml"))
    assert [source.format for source in config.sources.values()] == ["csv", "nmea", "binary"]
    assert config.sources["analyser"].set_points["CavityPressure"].value == 140
    assert (config.vehicle, config.journal.max_mib, config.mqtt.address) == ("van-1", 64, "127.0.0.1:18831")


def test_the_scenario_passes():
    assert "1 of 1 scenarios passed" in roadwatch("bench", "scenario.toml").stdout


def test_the_binary_capture_holds_what_the_journal_kept_of_it():
    def verdicts(log):
        return [[record["time"], record["paper"]] for record in scored(log) if "paper" in record]

    captured = verdicts("capture.bin")
    assert len(captured) == 60
    assert_same_records(captured, verdicts("snapshot.sqlite"))


def from_a_later_release(document):
    """With a key that this release does not know, which must not be what it complains of."""
    document = re.sub(rb'"format_version": ?1', b'"later":0,"format_version":99', document)
    return document.replace(b"format_version = 1", b"later = 0\nformat_version = 99")


def make_newer(path):
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    elif path.suffix == ".bundle":
        with zipfile.ZipFile(SAMPLES / path) as old, zipfile.ZipFile(path, "w") as new:
            new.writestr("manifest.json", from_a_later_release(old.read("manifest.json")))
    elif path.name == "format-version":
        path.write_text("99\n")
    else:
        path.write_bytes(from_a_later_release(path.read_bytes()))


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("sample.bundle", "inspect sample.bundle"),
        ("model/model.json", "export model -o new.bundle"),
        ("state/format-version", "run --port absent --format csv --state state"),
        ("state/journal.sqlite", "snapshot --state state -o new.sqlite"),
        ("state/update/slots.json", "status --state state"),
        ("snapshot.sqlite", "score snapshot.sqlite"),
        ("repo.reports.sqlite", "fleet status repo"),
        ("config.toml", "run --config config.toml"),
        ("scenario.toml", "bench scenario.toml"),
    ],
)
def test_a_newer_file_is_refused_and_left_alone(file, command):
    make_newer(Path(file))
    before = Path(file).read_bytes()
    assert re.search(NEWER, refusal(*command.split(), timeout=90))
    assert Path(file).read_bytes() == before


@pytest.mark.parametrize("part", ["metadata", "plan"])
def test_a_newer_repository_is_refused_by_operator_and_vehicle(part, tmp_path, monkeypatch):
    with Operator(tmp_path).publisher() as signing, pytest.raises(RoadwatchError, match=NEWER):  # noqa: PT012
        if part == "metadata":
            monkeypatch.setattr(publisher, "REPOSITORY_FORMAT_VERSION", 99)
        signing.sign(Plan(format_version=99 if part == "plan" else 1))
    repo = tmp_path / "repo"
    assert re.search(NEWER, refusal("update", "--from", repo, "--state", "new", "--root", repo / "root.json"))


def test_newer_keys_are_refused():
    write_keys_folder(99)
    assert re.search(NEWER, refusal("fleet", "renew", "repo", "--keys", "keys"))


def test_a_newer_binary_capture_is_refused():
    packets = [unseal(packet) for packet in Path("capture.bin").read_bytes().split(b"\0") if packet]
    Path("capture.bin").write_bytes(b"".join(seal(bytes([99]) + packet[1:-CRC_BYTES]) for packet in packets))
    assert "version 99 of the binary protocol" in refusal("score", "capture.bin")

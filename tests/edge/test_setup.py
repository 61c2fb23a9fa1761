import subprocess

import msgspec
import pytest

from edge.daemon.config import load_config
from edge.setup.services import can_units
from edge.system.enrolment import Enrolment
from firmware_bridge.errors import RoadwatchError
from tests.edge.daemon.rig import Rig
from tests.support import ROADWATCH, refusal, roadwatch, wait_until

ENROLMENT = Enrolment(
    vehicle="van-12", broker_host="office.example.org", broker_port=8883, broker_tls=True, topic_prefix="roadwatch",
    password="secret", broker_authority="PEM", update_url="https://office.example.org/repo", update_authority=None,
    root="{}",
)  # fmt: skip
EDITED = (
    '# The rear door\n[sources.gas]\nport = "/dev/ttyUSB0"\nformat = "csv"\n[mqtt]\nhost = "old"\nheartbeat_s = 30\n'
)


def test_it_keeps_what_the_user_wrote_and_is_safe_to_run_again(tmp_path):
    (enrolment := tmp_path / "van.enrolment").write_bytes(msgspec.json.encode(ENROLMENT))
    (config := tmp_path / "config.toml").write_text(EDITED)
    roadwatch("setup", enrolment, "--config", config)
    once, loaded = config.read_text(), load_config(config)
    assert (loaded.vehicle, list(loaded.sources), "# The rear door" in once) == ("van-12", ["gas"], True)
    assert (loaded.mqtt.host, loaded.mqtt.heartbeat_s) == ("office.example.org", 30)
    assert loaded.mqtt.password_file.read_text() == "secret"
    roadwatch("setup", enrolment, "--config", config)
    assert config.read_text() == once
    assert "not a file from `roadwatch fleet enrol`" in refusal("setup", config, "--config", config)


def test_it_shows_a_reading_from_each_device_and_adds_only_those_that_are_new(tmp_path, demo_folder):
    (config := tmp_path / "config.toml").write_text('[Sources.Analyser]  # Mine\nport = "/dev/other"\nformat = "csv"\n')
    with Rig(tmp_path) as rig:
        for log, device in (("drive.csv", "picarro"), ("truck.log", "j1939")):
            emulate = "emulate", demo_folder / "logs" / log, "--device", device, "--link", tmp_path / device
            rig.callback(rig.enter_context(subprocess.Popen([*ROADWATCH, *emulate])).terminate)
            wait_until((tmp_path / device).exists, "the emulator")
        command = "setup", "--config", config, "--port", tmp_path / "picarro", "--port", tmp_path / "j1939"
        assert "CH4 1.9" in roadwatch(*command, "--cab").stdout
        once = config.read_text()
        roadwatch(*command)
    loaded = load_config(config)
    assert {name: source.device for name, source in loaded.sources.items()} == {
        "Analyser": None, "analyser-2": "picarro", "j1939": "j1939"
    }  # fmt: skip
    assert (config.read_text(), "# Mine" in once, loaded.cab.listen) == (once, True, "0.0.0.0:8377")


def test_a_config_that_is_wrong_is_left_as_it_is(tmp_path):
    (config := tmp_path / "config.toml").write_text('[cab]\nhotspot_password = "short"')
    assert "8 to 63" in refusal("setup", "--config", config, "--no-cab")
    assert [path.name for path in tmp_path.iterdir()] == ["config.toml"]


def test_a_bus_is_brought_up_listen_only_unless_the_user_said_otherwise(tmp_path):
    (config := tmp_path / "config.toml").write_text(
        '[sources.a]\nport = "socketcan://body-bus"\n'
        '[sources.b]\nport = "socketcan://can7"\nbitrate = 500000\nacknowledge = true\n'
    )
    assert can_units(load_config(config)) == {
        r"roadwatch-can@body\x2dbus.service": {"Environment": "BITRATE=250000 LISTEN_ONLY=on"},
        "roadwatch-can@can7.service": {"Environment": "BITRATE=500000 LISTEN_ONLY=off"},
    }
    config.write_text('[sources.a]\nport = "socketcan://../../x"')
    with pytest.raises(RoadwatchError, match="cannot be the name"):
        can_units(load_config(config))

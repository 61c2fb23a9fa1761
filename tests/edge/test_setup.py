import msgspec

from edge.daemon.config import load_config
from edge.system.enrolment import Enrolment
from tests.support import refusal, roadwatch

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

import subprocess
from pathlib import Path

import pytest

from edge.system.systemd import drop_in, unit_settings
from firmware_bridge.errors import RoadwatchError
from tests.support import program, roadwatch


def test_the_units_pass_verification_and_follow_the_config(tmp_path):
    config, units = tmp_path / "100% odd.toml", tmp_path / "units"
    config.write_text('memory_budget_mib = 150\nstate = "/data/roadwatch"')
    roadwatch("systemd", units, "--config", config, "--listen", "0.0.0.0:8377")
    files = sorted(units.iterdir())
    names = ["-setup.service", "-update.service", "-update.timer", "-watch.service", ".service"]
    assert [file.name for file in files] == [f"roadwatch{name}" for name in names]
    assert " watch --state /data/roadwatch --listen 0.0.0.0:8377 --token-file /var/lib/" in files[3].read_text()
    assert "ReadWritePaths" not in files[3].read_text()
    verified = subprocess.run([program("systemd-analyze"), "verify", *files], capture_output=True, text=True)
    assert verified.returncode == 0, verified.stderr
    assert "roadwatch" not in verified.stderr
    lines = files[-1].read_text().splitlines()
    assert {"Type=notify", "MemoryMax=200M", "ReadWritePaths=/data/roadwatch"} <= set(lines)
    assert any(line.endswith(f'/roadwatch run --config "{tmp_path}/100%% odd.toml"') for line in lines)


def test_an_install_in_a_home_folder_stays_readable():
    units = unit_settings(Path("/home/pi/venv/bin/roadwatch"), Path("/etc/a.toml"), Path("/var/lib/roadwatch"), 96)
    assert drop_in("roadwatch.service", units["roadwatch.service"]).splitlines()[1:] == [
        "[Service]", "ExecStart=", "ProtectHome=read-only",
        "ExecStart=/home/pi/venv/bin/roadwatch run --config /etc/a.toml",
    ]  # fmt: skip


def test_a_path_that_would_add_a_line_to_a_unit_is_refused():
    with pytest.raises(RoadwatchError, match="cannot hold the path"):
        unit_settings(Path("/bin/roadwatch"), Path("/etc/a\nUser=root"), Path("/var/lib/roadwatch"), 96)

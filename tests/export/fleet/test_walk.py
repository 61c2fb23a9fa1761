"""The walk in docs/learning.md, with a real broker and real daemons."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from export.compare.command import WORSE_EXIT_CODE
from export.fleet.repository import read_repository
from tests.edge.daemon.rig import Rig
from tests.support import PROJECT, refusal, roadwatch
from tests.test_docs import fenced


def test_a_false_alarm_is_taught_away_while_a_true_one_stays(demo_folder, tmp_path):
    folder = shutil.copytree(demo_folder, tmp_path / "walk")
    with Rig(tmp_path) as rig:
        path, port = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", rig.broker().start().port
        command = ["timeout", "400", "bash", "-exc", "".join(fenced(PROJECT / "docs/learning.md", "bash"))]
        environment = os.environ | {"PATH": path, "PORT": str(port)}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-4000:]

    def fleet(*words):
        return json.loads(roadwatch("fleet", *words, "repo", "--json", cwd=folder).stdout)

    found = [(a["vehicle"], a["record"]["sensor"], a["label"], a["clip"], a["open"]) for a in fleet("alarms")]
    assert sorted(found) == [("van-1", "oil_pressure_kpa", False, True, False), ("van-2", "air_flow", True, True, True)]
    assert [(row["bundle"], row["need"]) for row in fleet("status")["vehicles"]] == [("2", "ok"), ("2", "in alarm")]
    assert "false alarms raised: 1 -> 0 of 1\n  true alarms raised: 1 -> 1 of 1" in done.stdout
    assert roadwatch("compare", "2.bundle", "1.bundle", "clips", cwd=folder, check=False).returncode == WORSE_EXIT_CODE
    assert "it raises 1 true alarms, and drops 1 false ones" in done.stdout
    terms = read_repository(folder / "repo").plan.releases[-1].terms
    assert (terms.max_missed_percent, terms.max_extra_percent, terms.waive_comparison) == (100, 25, False)
    roadwatch("export", "models/methane", "-o", "3.bundle", "--version", "3", cwd=folder)
    assert "misses the true alarm" in refusal("fleet", "publish", "repo", "3.bundle", "--keys", "keys", cwd=folder)

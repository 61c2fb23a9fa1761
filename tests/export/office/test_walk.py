"""The docs' commands, from nothing to a message, and the demo."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from firmware_bridge.emulator.truck import write_faulty_log
from tests.export.office.rig import MailServer, Webhook
from tests.support import PROJECT, ROADWATCH, program, roadwatch, wait_until
from tests.test_docs import fenced


def test_the_docs_commands_bring_a_brake_fault_to_a_webhook_and_a_mail_server(rig, record_property):
    program("mosquitto")
    hook, mail, started = Webhook(rig), MailServer(rig), {}
    (rig.folder / "logs").mkdir()
    write_faulty_log(rig.folder / "logs/truck.log", 180)
    where = {"cwd": rig.folder, "env": os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}
    walk = (
        fenced(PROJECT / "docs/office.md", "console")[0].replace("9000", str(hook.port)).replace("2525", str(mail.port))
    )
    for line in (each.removeprefix("$ ") for each in walk.splitlines()):
        if not line.endswith("&"):
            subprocess.run(["bash", "-c", line], check=True, **where)
            continue
        process = rig.enter_context(
            subprocess.Popen(["bash", "-c", f"exec {line[:-1]}"], stdout=subprocess.PIPE, **where)
        )
        rig.callback(process.terminate)
        started[line.split()[1]] = process
        if "office" in line:
            link = process.stdout.readline().split()[-1].decode()

    next(each for each in map(json.loads, started["run"].stdout) if each.get("severity") == "urgent")
    raised_s = time.monotonic()
    wait_until(lambda: hook.messages and mail.messages, "both messages")
    record_property("seconds_to_both_messages", time.monotonic() - raised_s)
    assert hook.titles == [mail.messages[0]["Subject"]] == ["URGENT truck-1: Air brakes are losing pressure"]
    *_, advice, _, alarm_link = hook.messages[0]["message"].splitlines()
    assert (advice, alarm_link.startswith(link)) == ("Stop when it is safe, and call the workshop", True)
    with urllib.request.urlopen(alarm_link) as page:
        assert b"Air brakes are losing pressure" in page.read()

    (rig.folder / "rules.toml").write_text("")
    roadwatch("export", "rules.toml", "-o", "rules.bundle", "--version", "r1", **where)
    roadwatch("fleet", "publish", "repo", "rules.bundle", "--keys", "keys", **where)
    updated = roadwatch("update", "--config", "truck-1/config.toml", "--state", "truck-1/state", **where)
    assert "r1" in updated.stdout + updated.stderr
    assert [path.name.partition("-")[0] for path in rig.folder.glob("repo.office/keys/*.pem")] == ["timestamp"]


def test_the_demo_prints_a_link_to_a_fleet_with_a_leaking_truck_and_a_plume(rig):
    program("mosquitto")
    demo = rig.enter_context(subprocess.Popen([*ROADWATCH, "demo", "--office"], stdout=subprocess.PIPE, text=True))
    rig.callback(demo.kill)
    link = next(line for line in demo.stdout if "http://" in line).split()[-1]

    def shown(path=""):
        with urllib.request.urlopen(link + path) as page:
            return page.read().decode()

    wait_until(lambda: all(each in shown() for each in ("brakes are losing", "Methane is high")), "both alarms", 120)
    assert "leaflet" in shown("map")
    demo.terminate()
    assert demo.wait() == 0

"""The package on a booted system, by the commands in docs/install.md. `make vm-test` runs these, in order."""

import functools
import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from export.fleet.database import open_reports
from export.fleet.logins import put_person
from tests.edge.daemon.rig import Rig
from tests.export.office.rig import Office, Webhook
from tests.support import PROJECT, ROADWATCH, free_port, json_lines, program, wait_until
from tests.vm.guest import ARCHITECTURE, HOST, PATIENCE_S, SUITE, Guest

RELEASE_2 = "b2ae8ed415eac642dcda9636291499c73750cf67"
DEBIAN, PYTHON = {"bookworm": ("12", "3.11"), "trixie": ("13", "3.13")}[SUITE]
POWER_CUTS = int(os.environ.get("POWER_CUTS", "20"))
JOURNAL = "/var/lib/roadwatch/journal.sqlite"


def documented(first_words, page=(PROJECT / "docs/install.md").read_text()):  # noqa: B008
    """The commands of the block that starts so."""
    blocks = [re.findall(r"(?m)^\$ (.*)", block) for block in re.findall(r"(?s)```console\n(.*?)```", page)]
    return next(block for block in blocks if block[0].startswith(first_words))


def build_package(folder, **environment):
    environment = os.environ | {"PIP": shutil.which("pip", path=os.path.dirname(sys.executable))} | environment  # noqa: PTH120
    subprocess.run([PROJECT / "packaging/build", DEBIAN, ARCHITECTURE, folder], env=environment, check=True)
    return next(folder.glob("*.deb"))


def play_analyser(rig, port):
    """A Picarro that meets a plume every ten seconds, on a line that is there again after every power cut."""
    rows = "".join(
        f"{1_700_000_000 + row / 2},412,{4.5 if row % 20 == 19 else 1.95 + row % 7 / 1000}\n" for row in range(40_000)
    )
    (log := rig.folder / "analyser.csv").write_text(f"time,CO2,CH4 (ppm)\n{rows}")
    server = rig.enter_context(socket.create_server(("127.0.0.1", port)))

    def serve():
        with suppress(OSError):
            while line := server.accept()[0]:
                own_port = free_port()
                emulate = [*ROADWATCH, "emulate", log, "--device", "picarro", "--listen", f"127.0.0.1:{own_port}"]
                cable = [program("socat"), "-lf/dev/null", "-", f"TCP:127.0.0.1:{own_port},retry=100,interval=0.2"]
                with line, subprocess.Popen(emulate, stderr=subprocess.DEVNULL) as emulator:
                    rig.callback(emulator.kill)
                    subprocess.run(cable, stdin=line, stdout=line)
                    emulator.kill()

    threading.Thread(target=serve, daemon=True).start()


@pytest.fixture(scope="module")
def depot(tmp_path_factory, demo_folder):
    with Rig(tmp_path_factory.mktemp("depot")) as rig:
        office, webhook, analyser_port = Office(rig), Webhook(rig), free_port()
        with open_reports(rig.folder / "repo.reports.sqlite") as reports:
            put_person(reports, "workshop", "a long password", may_act=True)
        office.start("--address", HOST, "--notify", webhook.url, host="0.0.0.0")
        files = functools.partial(SimpleHTTPRequestHandler, directory=rig.folder)
        web = rig.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), files))
        threading.Thread(target=web.serve_forever, daemon=True).start()
        rig.callback(web.shutdown)
        play_analyser(rig, analyser_port)
        ports, guests = (office.port, office.enrol("van-12")["broker_port"], web.server_port), []

        def new_guest():
            for guest in guests:
                guest.cut_power()
            guests.append(guest := Guest(tmp_path_factory.mktemp("guest"), ports, analyser_port))
            rig.callback(guest.cut_power)
            guest.power_on().put(demo_folder / "logs/truck.log")
            return guest

        package = build_package(rig.folder / "first")
        yield SimpleNamespace(
            folder=rig.folder, office=office, webhook=webhook, package=package, web=web, new_guest=new_guest
        )


@pytest.fixture(scope="module")
def guest(depot):
    return depot.new_guest()


def start_truck(guest, log="truck.log"):
    guest.until("ip -n truck link show can1 up | grep -q can1")
    bus = guest.run(f"awk 'NR == 1 {{ print $2 }}' {log}")
    guest.run(f"systemd-run --collect --unit=engine ip netns exec truck canplayer -I /root/{log} -l i can1={bus}")


def until_status(guest, condition):
    """The daemon's own file is read, since a command takes seconds to start on an emulated processor."""
    newest = "$(ls -t /dev/shm/roadwatch-* /var/lib/roadwatch/status.json | head -1)"
    read = f"(flock -s 0; cat) < {newest}"  # Given a name, flock tries to create it, which /dev/shm refuses even root.
    command = f"sleep 1; systemctl show --value -p MainPID roadwatch; cat /proc/uptime; {read}"

    def met():
        with suppress(ValueError):
            process, uptime_s, _, document = guest.run(f"{command}; true").split(maxsplit=3)
            found = json.loads(document)
            is_fresh = found["pid"] == int(process) and abs(float(uptime_s) - found["monotonic_s"]) < 5
            return is_fresh and condition(found) and found

    return wait_until(met, "a status", PATIENCE_S)


def is_reading_both(found):
    return [source["state"] for source in found["sources"].values()] == ["live", "live"]


def unit(guest, name):
    return guest.run(f"systemctl show --value -p {name} roadwatch")


def stored(guest, query):
    connection = f"sqlite3.connect('file:{JOURNAL}?mode=ro', uri=True)"
    script = f"import json, sqlite3; print(json.dumps([row[0] for row in {connection}.execute('{query}')]))"
    return json.loads(guest.run(f'sudo -u roadwatch python3 -c "{script}"'))


def open_alarms(found):
    return {alarm["id"] for alarm in found["sources"]["bus"]["alarms"] if alarm["monitor"]}


def test_two_commands_give_a_daemon_whose_alarm_reaches_the_office(depot, guest):
    guest.put(depot.package, depot.folder / "van-12.enrolment")
    start_truck(guest)
    install, setup = documented("sudo apt install ./")
    guest.run(install)
    # The answers use both devices, give the inlet delay, and ask for the cab's page and the hotspot.
    print(shown := guest.run(setup, typed="y\ny\n4\ny\ny\n"))
    assert all(words in shown for words in ("Picarro", "CH4 ", "engine_speed", "http://10.42.0.1:8377/?token=", "█"))
    assert {"inlet_delay_s = 4.0", "bitrate = 250000"} <= set(guest.run("cat /etc/roadwatch/config.toml").splitlines())
    until_status(guest, is_reading_both)
    guest.run("systemctl stop engine")
    start_truck(guest)  # Its leak shows in the log's first two minutes.
    wait_until(lambda: any("van-12" in title for title in depot.webhook.titles), "an urgent message", PATIENCE_S)
    (vehicle,) = json.loads(depot.office.command("status", "--json"))["vehicles"]
    assert depot.package.name.startswith(f"roadwatch_{vehicle['software']}+")


def test_setup_again_keeps_what_the_user_edited(guest):
    guest.run("sed -i '1i memory_budget_mib = 99  # Mine.' /etc/roadwatch/config.toml")
    before = guest.run("cat /etc/roadwatch/config.toml")
    guest.run("roadwatch setup van-12.enrolment")
    assert guest.run("cat /etc/roadwatch/config.toml") == before
    assert int(unit(guest, "MemoryMax")) == 132 * 2**20


def test_it_all_comes_back_after_a_reboot(guest):
    guest.reboot()
    start_truck(guest)
    until_status(guest, lambda found: is_reading_both(found) and found["uplink"]["connected"])
    assert "LISTEN-ONLY" in guest.run("ip -details link show can0")
    guest.until("nmcli -t -f NAME,STATE connection show | grep -x roadwatch-hotspot:activated")
    link = "http://10.42.0.1:8377/?token=$(cat /var/lib/roadwatch-watch/token)"
    guest.until(f"python3 -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1])' {link}")
    assert not guest.run("systemctl --failed --plain --no-legend list-units 'roadwatch*'")


def test_a_bus_that_is_not_listen_only_is_refused_with_the_reason(guest):
    guest.run("ip link set can0 down && ip link set can0 up type can bitrate 250000 listen-only off")
    until_status(guest, lambda found: found["sources"]["bus"]["state"] == "blind")
    assert "it is not in listen-only mode" in guest.run("sudo -u roadwatch roadwatch status")
    guest.run("systemctl restart roadwatch-can@can0")
    until_status(guest, is_reading_both)


def test_the_memory_limit_and_the_watchdog_each_restart_the_daemon(guest):
    hog = "echo $$ > /sys/fs/cgroup/system.slice/roadwatch.service/cgroup.procs; head -c 200M /dev/zero | tail"
    for trouble, result in ((hog, "oom-kill"), ("systemctl kill --signal STOP roadwatch", "watchdog")):
        before = unit(guest, "MainPID")
        guest.succeeds(trouble)
        guest.until(f"journalctl -u roadwatch | grep \"Failed with result '{result}'\"")
        assert str(until_status(guest, is_reading_both)["pid"]) != before


def test_power_cuts_lose_no_printed_event_and_damage_nothing(depot, guest):
    printing = "ExecStart=\nExecStart=roadwatch run --config /etc/roadwatch/config.toml --print\n"
    printing += "StandardOutput=file:/dev/virtio-ports/printed\nStandardError=journal"
    guest.run(f"printf '[Service]\n{printing}\n' > /etc/systemd/system/roadwatch.service.d/override.conf")
    guest.run("systemctl daemon-reload && systemctl restart roadwatch && sync")

    def printed():
        lines = re.findall(rb'\{"type":"event"(?:(?!\{"type":)[^\n])*\}\n', guest.printed.read_bytes())
        return json_lines(b"".join(lines).decode())

    def last_step():
        return next((each["event"] for each in printed()[::-1] if each["event"].startswith("update_")), None)

    chance, steps = random.Random(0), []
    for cut in range(POWER_CUTS):
        seen = len(printed())
        if cut % 2:
            depot.office.publish(f"v{cut}")
            guest.run("systemctl start --no-block roadwatch-update")
        if cut % 4 == 1:  # This cut falls while the updater stores and checks the release.
            name = f"/var/lib/roadwatch/update/bundles/*{depot.office.plan.releases[-1].sha256}*"
            guest.run(f"shopt -s dotglob; until compgen -G '{name}'; do sleep 0.05; done")
        elif cut % 4 == 3:  # This one falls as the daemon tries it, or swaps to it.
            is_taken = lambda: any(each.get("version") == f"v{cut}" for each in printed()[seen:])  # noqa: B023, E731
            wait_until(is_taken, "the daemon to take the release", PATIENCE_S)
            time.sleep(chance.uniform(0, 2))
        else:  # These fall just as an event is printed, or at any time.
            wait_until(lambda: len(printed()) > seen, "an event", PATIENCE_S)  # noqa: B023
            time.sleep(chance.uniform(0, 6) * (cut % 4 == 2))
        guest.cut_power()
        steps.append(last_step())
        guest.power_on()
        start_truck(guest)
        until_status(guest, is_reading_both)

    events = printed()
    print(f"{len(events)} events were printed. The last step of an update before each cut: {steps}")
    assert stored(guest, "PRAGMA integrity_check") == ["ok"]
    assert not guest.succeeds("ls /var/lib/roadwatch/journal-damaged-*")
    kept = list(map(json.loads, stored(guest, "SELECT CAST(record AS TEXT) FROM events")))
    assert [each for each in events if {key: each[key] for key in each if key != "durable"} not in kept] == []
    assert len(events) > 2 * POWER_CUTS
    guest.run("systemctl start roadwatch-update")
    newest = depot.office.plan.releases[-1].version
    found = until_status(guest, lambda found: found["bundle"] == newest and found["update"]["proven"])
    assert not found["update"]["rejections"]


def test_a_parked_gateway_sleeps_and_writes_nothing(guest):
    guest.run("systemctl stop engine; rm -f /etc/systemd/system/roadwatch.service.d/override.conf")
    guest.run("sed -i '/^port = .*tty/s/tty[A-Z0-9]*/switched-off/' /etc/roadwatch/config.toml")
    guest.run("systemctl daemon-reload && systemctl restart roadwatch")
    guest.run("head -n 2000 truck.log > standing.log")
    start_truck(guest, "standing.log")
    until_status(guest, lambda found: found["sources"]["bus"]["state"] == "live")
    guest.run("systemctl stop engine")
    time.sleep(40)
    until_status(guest, lambda found: [each["state"] for each in found["sources"].values()] == ["parked", "absent"])
    process = f"/proc/{unit(guest, 'MainPID')}"
    counters = f"grep -h ^write_bytes {process}/io; grep -h ^voluntary {process}/task/*/status"
    counts = list(map(int, re.findall(r"\d+", guest.run(f"{counters}; sleep 120; {counters}"))))
    written, *wakes = (after - before for before, after in zip(counts, counts[len(counts) // 2 :], strict=False))
    print(f"Parked for 120 s, the daemon wrote {written} bytes, and its threads woke {wakes} times.")
    assert written == 0
    assert sum(wakes) < 1.5 * 120  # Beside the tick, there are two heartbeats with their answers, and the pings.
    assert json.loads(guest.run("sudo -u roadwatch roadwatch status --json"))["daemon"] == "running"


def test_removing_it_keeps_the_journal(guest):
    guest.run("apt-get -y remove roadwatch")
    assert not guest.succeeds("pgrep -u roadwatch || ls /usr/lib/roadwatch")
    guest.run(f"ls {JOURNAL} /etc/roadwatch/config.toml && apt-get -y purge roadwatch && ls {JOURNAL}")
    assert not guest.succeeds("ls /etc/roadwatch")


def test_a_card_from_the_bench_sets_itself_up_and_finds_its_bus_later(depot):
    depot.office.enrol("van-13")
    (guest := depot.new_guest()).put(depot.package, depot.folder / "van-13.enrolment")
    guest.run(f"{documented('sudo apt install ./')[0]} && mv van-13.enrolment /boot/firmware/")
    guest.reboot()
    guest.until("! ls -A /boot/firmware | grep enrolment")
    assert list(until_status(guest, lambda found: found["uplink"]["connected"])["sources"]) == ["analyser"]
    start_truck(guest)
    guest.run("systemctl start roadwatch-setup")  # A boot would do the same, but would stop the truck.
    guest.until("! ls /etc/roadwatch/look-for-devices")
    until_status(guest, is_reading_both)


@pytest.mark.skipif(ARCHITECTURE != "arm64", reason="on x86-64, that release needs a compiler")
def test_apt_takes_over_from_pip_and_then_upgrades_unattended(depot):
    folder, pip = depot.folder, [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", f"git+{PROJECT.as_uri()}@{RELEASE_2}"], cwd=folder, check=True)
    (old,) = folder.glob("roadwatch-*.whl")
    wanted = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_17", "_2_27", "_2_28")]
    download = ["download", "--only-binary=:all:", f"--python-version={PYTHON}", *wanted, "-d", "wheels", old]
    subprocess.run([*pip, *download], cwd=folder, check=True)
    (folder / "config.toml").write_text('[sources.bus]\nport = "socketcan://can0"\n')
    shutil.copy(PROJECT / "tests/samples/v2/sensors.bundle", folder / "fleet.bundle")
    guest = depot.new_guest()
    guest.put(*folder.glob("wheels/*.whl"), folder / "config.toml", folder / "fleet.bundle")
    guest.run("ip link set can0 up type can bitrate 250000 listen-only on")
    start_truck(guest)
    old_page = subprocess.check_output(["git", "show", f"{RELEASE_2}:docs/gateway.md"], cwd=PROJECT, text=True)
    for command in documented("sudo apt install python3-venv", old_page)[1:]:
        guest.run(command.replace("pip install .", "pip install --no-index --no-compile *.whl"))
    before = until_status(guest, open_alarms)
    events = stored(guest, "SELECT CAST(record AS TEXT) FROM events")

    (folder / "gnupg").mkdir(mode=0o700)
    (folder / "dist").mkdir()
    signing = {"cwd": folder, "env": os.environ | {"GNUPGHOME": str(folder / "gnupg")}, "check": True}
    *making, for_bookworm, for_trixie = documented("gpg")
    including = for_bookworm if SUITE == "bookworm" else for_trixie
    shutil.copy(depot.package, folder / "dist")
    subprocess.run(["bash", "-ec", "\n".join([*making, including])], **signing)
    guest.put(folder / "apt/roadwatch.gpg")
    for command in documented("sudo install -m 644 roadwatch.gpg"):
        guest.run(command.replace("packages.example.org", f"{HOST}:{depot.web.server_port}"))
    guest.run("apt-get update && apt-get -y install roadwatch")

    def assert_nothing_was_lost():
        after = until_status(guest, lambda found: found.get("software") and found["sources"]["bus"]["state"] == "live")
        assert guest.run(f"cat /proc/{after['pid']}/cmdline").startswith("/usr/lib/roadwatch/")
        assert open_alarms(before) <= open_alarms(after)
        assert after["bundle"] == before["bundle"] is not None
        assert stored(guest, "SELECT CAST(record AS TEXT) FROM events")[: len(events)] == events
        return after["pid"]

    assert_nothing_was_lost()
    guest.run("rm -r /opt/roadwatch && sudo roadwatch setup --no-ask")
    process, config = assert_nothing_was_lost(), guest.run("cat /etc/roadwatch/config.toml")

    shutil.rmtree(folder / "dist")
    build_package(folder / "dist", REVISION="1")
    subprocess.run(["bash", "-ec", f"{including}; gpgconf --kill gpg-agent"], **signing)
    guest.run("rm -f /var/lib/apt/periodic/* && systemctl start apt-daily && systemctl start apt-daily-upgrade")
    assert guest.run("dpkg-query -W -f '${Version}' roadwatch").endswith(f"deb{DEBIAN}.1")
    assert assert_nothing_was_lost() != process
    assert guest.run("cat /etc/roadwatch/config.toml") == config

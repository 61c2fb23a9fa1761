"""A Debian guest under QEMU, with a CAN bus, a serial port and no network but the named ports of this computer."""

import os
import shlex
import subprocess

from tests.support import PROJECT, free_port, program, wait_until

SUITE, ARCHITECTURE = os.environ.get("GUEST", "bookworm-arm64").split("-")
PATIENCE_S = 300
HOST = "office.example.org"
"""The guest knows this computer by this name."""
_IMAGE = PROJECT / "build" / "vm" / f"{SUITE}-{ARCHITECTURE}"
_MACHINES = {
    "arm64": ("aarch64", "ttyAMA0", ("-machine", "virt", "-cpu", "cortex-a72")),
    "amd64": ("x86_64", "ttyS0", ("-machine", "pc", "-cpu", "Nehalem")),
}


class Guest:
    def __init__(self, folder, host_ports, analyser_port):
        if not (_IMAGE / "disk").exists():
            subprocess.run([PROJECT / "tests/vm/make-image", ARCHITECTURE, SUITE, _IMAGE], check=True)
        self.folder, self.printed, self._qemu = folder, folder / "printed.jsonl", None
        self._host_ports, self._analyser_port, self._ssh_port = host_ports, analyser_port, free_port()
        overlay = ["create", "-q", "-f", "qcow2", "-F", "raw", "-b", _IMAGE / "disk", folder / "disk"]
        subprocess.run([program("qemu-img"), *overlay], check=True)

    def power_on(self):
        processor, console, machine = _MACHINES[ARCHITECTURE]
        forwards = "".join(
            f",guestfwd=tcp:10.0.2.100:{port}-cmd:{program('socat')} -lf/dev/null - TCP:127.0.0.1:{port}"
            for port in self._host_ports
        )
        options = f"""
            -accel tcg -m 1024 -nodefaults -display none
            -kernel {_IMAGE}/kernel -initrd {_IMAGE}/initrd -append 'root=/dev/vda console={console} quiet'
            -drive file=disk,if=virtio -device virtio-rng-pci -serial file:console.log
            -netdev 'user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22{forwards}'
            -device virtio-net-pci,netdev=net,romfile=
            -object can-bus,id=bus -device kvaser_pci,canbus=bus -device kvaser_pci,canbus=bus
            -chardev socket,id=analyser,host=127.0.0.1,port={self._analyser_port},reconnect=1
            -device pci-serial,chardev=analyser
            -chardev file,id=printed,path={self.printed.name},append=on
            -device virtio-serial-pci -device virtserialport,chardev=printed,name=printed
        """
        command = [program(f"qemu-system-{processor}"), *machine, *shlex.split(options)]
        self._qemu = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL)
        return self.wait_for_login()

    def wait_for_login(self):
        def answers():
            assert self._qemu.poll() is None, "QEMU has ended"
            return self.succeeds("true")

        wait_until(answers, "the guest to boot", PATIENCE_S)
        return self

    def cut_power(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()

    def reboot(self):
        """QEMU's CAN controller passes no frame after a warm reset, so the guest shuts down and is started anew."""
        self._ssh("systemctl poweroff")
        self._qemu.wait(PATIENCE_S)
        self.power_on()

    def run(self, command, typed=None):
        """What is `typed` goes through a terminal."""
        done = self._ssh(command, *["-tt"] * bool(typed), input=typed or "")
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def succeeds(self, command):
        return self._ssh(command).returncode == 0

    def until(self, command):
        wait_until(lambda: self.succeeds(f"({command}) || {{ sleep 1; false; }}"), command, PATIENCE_S)

    def put(self, *paths):
        for path in paths:
            with path.open("rb") as file:
                assert self._ssh(f"cat > {shlex.quote(path.name)}", stdin=file).returncode == 0

    def _ssh(self, command, *flags, **options):
        settings = "BatchMode=yes StrictHostKeyChecking=no UserKnownHostsFile=/dev/null LogLevel=ERROR ConnectTimeout=8"
        settings += " ServerAliveInterval=20 KexAlgorithms=curve25519-sha256"
        login = ["-F", "none", "-i", _IMAGE / "key", "-p", str(self._ssh_port), "root@127.0.0.1"]
        command = [program("ssh"), *flags, *(f"-o{each}" for each in settings.split()), *login, command]
        return subprocess.run(command, capture_output=True, text=True, **options or {"input": ""})

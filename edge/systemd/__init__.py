"""The systemd units, and the daemon's messages to systemd."""

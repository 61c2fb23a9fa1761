"""Updates on the vehicle. A short-lived updater verifies and offers a bundle; the daemon proves it and switches."""

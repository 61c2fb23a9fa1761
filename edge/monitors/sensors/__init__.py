"""Sensor faults: which of several related sensors no longer agrees with the others."""

"""Fitting and evaluating the sensor-fault model."""

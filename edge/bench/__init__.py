"""Scenarios that test the real daemon, and a bundle, without a vehicle."""

"""Fitting and honest evaluation, one subfolder a model."""

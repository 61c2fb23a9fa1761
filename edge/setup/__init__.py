"""Fitting a gateway: finding its devices, writing its config, and making the system follow that."""

"""A bundle: the one file that carries trained models to a gateway."""

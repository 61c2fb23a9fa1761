"""Checking a server's certificate."""

import ssl
from pathlib import Path


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Trust the given authority alone, or else the system's. Raises OSError."""
    context = ssl.create_default_context(cafile=ca_file)
    if ca_file:  # Python 3.13 demands extensions that the usual recipes for a private authority leave out.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context

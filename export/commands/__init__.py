"""Subcommands of `roadwatch`, one a module, each registered in pyproject.toml."""

"""The subcommands of `roadwatch fleet`."""

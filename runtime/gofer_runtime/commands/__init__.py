"""The runtime's subcommands."""

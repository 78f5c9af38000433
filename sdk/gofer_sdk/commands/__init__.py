"""The SDK's subcommands."""

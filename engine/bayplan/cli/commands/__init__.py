"""The subcommands of `bayplan`."""

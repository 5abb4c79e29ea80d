"""Each command's arguments and help. A command imports what it needs, so that `--help` is quick."""

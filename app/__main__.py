"""The entry point of `python -m remwatch`."""

from remwatch.cli.commands import main

main(prog_name="remwatch")

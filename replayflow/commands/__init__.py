"""The subcommands of `cli.py`. Each parses, calls and prints.

Imports are inside them, so that `--help` loads nothing but Typer.
"""

"""The subcommands of `cli.py`. Each reads its flags, calls the pipeline and prints the result.

A subcommand's docstring is its text in `--help`. Its imports are inside it, so that `--help` loads
nothing but Typer.
"""

"""The command line. Commands import the library only when they run, so that --help is quick."""

from advisor.cli.commands import app


def main() -> None:
    app(prog_name="advisor")

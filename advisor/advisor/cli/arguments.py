"""Single arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

POLICY = Argument(metavar="CHECKPOINT", help="A file, a run folder, or module:function.")
Data = Annotated[str | None, Option("--data", help="A dataset's path or Minari id.")]
Column = Annotated[str | None, Option(help="Which column of a table holds the returns.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
NewFolder = Annotated[Path, Option(help="A new folder for the results.")]

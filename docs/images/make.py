"""Make the README's pictures from a real diagnosis and a real run. Needs chromium on PATH.

python docs/images/make.py
"""

import io
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from advisor import demo

HERE = Path(__file__).resolve().parent
INPUTS = "untrained.safetensors --data data"
COLUMNS = 100
THEME = TerminalTheme(
    (70, 80, 95),  # only dim text is blended with this background
    (238, 241, 246),
    [
        (28, 36, 48), (255, 123, 114), (110, 214, 150), (240, 200, 90),
        (121, 170, 255), (255, 133, 205), (100, 210, 230), (238, 241, 246),
    ],
)  # fmt: skip


def advisor(line: str) -> str:
    """What the command prints on a terminal."""
    env = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
    words = [sys.executable, "-m", "advisor", *line.split()]
    return subprocess.run(words, env=env, capture_output=True, text=True, check=True).stdout


def terminal(line: str) -> tuple[Path, int]:
    """A page that shows the command and its output, and its height in pixels."""
    shown = Text.from_ansi(f"$ advisor {line}\n\n{advisor(line).rstrip()}")
    console = Console(record=True, file=io.StringIO(), width=COLUMNS)
    console.print(shown)
    lines = console.export_text(clear=False).count("\n")
    page = (
        '<meta charset="utf-8"><body style="margin: 20px; background: #1c2430; color: #eef1f6">'
        "<pre style=\"font: 15px/19px 'DejaVu Sans Mono', monospace\">{code}</pre>"
    )
    console.save_html("diagnosis.html", theme=THEME, code_format=page, inline_styles=True)
    return Path("diagnosis.html"), 19 * lines + 40


def photograph(page: Path, height: int, width: int, name: str) -> None:
    flags = [
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--hide-scrollbars",
        "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=profile",
        "--force-device-scale-factor=1.5", f"--window-size={width},{height}",
    ]  # fmt: skip
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    words = ["chromium", *flags, "--screenshot=shot.png", page.resolve().as_uri()]
    subprocess.run(words, capture_output=True, check=True)
    with Image.open("shot.png") as shot:
        small = shot.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(HERE / name, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        demo.write_inputs(Path())
        photograph(*terminal(f"diagnose {INPUTS}"), 950, "diagnosis.png")
        advisor(
            f"finetune {INPUTS} --auto --steps 4000 --set width=64 --no-compile --out runs/pendulum"
        )
        advisor("report runs/pendulum")
        photograph(Path("runs/pendulum/report.html"), 1290, 1120, "report.png")

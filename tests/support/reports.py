"""Run folders to report on, and reading a report back."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"

MARKUP = "<b>[red]$\\frac{$&amp;{{7*7}}\"'\x1b[31m\u202e中"
"""HTML, Rich, matplotlib, Jinja, an ANSI colour, a right-to-left override and a rare glyph."""
SHOWN = "<b>[red]$\\frac{$&amp;{{7*7}}\"'\\x1b[31m\\u202e中"


def stored_run(to, kind="finetuned", **changes):
    """A copy of a stored folder, with `changes` merged into the JSON files that they name."""
    shutil.copytree(FORMAT_1 / kind, to)
    for stem, change in changes.items():
        file = to / f"{stem}.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
    return to


def marked_up_run(parent):
    """A run with markup in everything that a user or a file can name."""
    fact = dict.fromkeys(("name", "value", "source", "fix"), MARKUP) | {"proved": False}
    names = dict.fromkeys(("checkpoint", "data", "env", "command", MARKUP), MARKUP)
    files = {"data": {"path": MARKUP, "size": 1, "sha256": MARKUP}}
    folder = stored_run(
        parent / MARKUP,
        settings=names | {"recipe": {"name": MARKUP}, "files": files},
        summary={"notes": [MARKUP, "</li><script>alert(1)</script>"], "stopped": MARKUP},
        diagnosis={"findings": [{"kind": "", "message": MARKUP}], "load": [fact], "env": MARKUP},
        versions={MARKUP: MARKUP},
    )
    log(folder, {"event": "update", "step": 800, MARKUP: 1.0})
    return folder


def log(folder, *entries):
    with (folder / "metrics.jsonl").open("a") as file:
        file.writelines(json.dumps(entry) + "\n" for entry in entries)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self._words = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = " ".join(self._words)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            self.images.append(dict(attrs)["alt"])

    def handle_data(self, data):
        if self.lasttag != "style":
            self._words += data.split()

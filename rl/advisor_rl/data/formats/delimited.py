"""Step logs as CSV, the way that scripts and spreadsheets write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from advisor_rl.data.log import Block, Column, Log
from advisor_rl.data.names import ALIASES, FLAGS, Names
from advisor_rl.errors import InputError
from advisor_rl.files import check_unpacked_size

HEADER_LINES = 100
"""The header must be among this many first lines."""

_BATCH_ROWS = 4096
_GLUE = "\0"
_TRUTH = dict.fromkeys(["true", "yes", "y", "t", "x", "1"], True)
_TRUTH |= dict.fromkeys(["false", "no", "n", "f", "0"], False)
# 1,234 alone could be a thousand, but 0,234, 1,23 and 1234,567 cannot.
_DECIMAL_COMMA = re.compile(r"\0\s*[-+−]?(?![1-9]\d{0,2},\d{3}\s*\0)\d+,\d+(?:[eE][-+]?\d+)?\s*\0")


def read(path: Path, chosen: Mapping[str, str]) -> Log:
    check_unpacked_size(path, 4 * path.stat().st_size)
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        above, delimiter, header = _find_header(stream, chosen)
        names, is_monitor = Names(str(path), header, chosen), header[:3] == ["r", "l", "t"]
        if not is_monitor:
            # Text that is no step log is told so, and not that one of its lines is ragged.
            names.check()
            names.counted()
        stream.seek(0)
        sheet = _Sheet(path, header, islice(stream, above + 1, None), above + 1, delimiter)
    if is_monitor:
        returns = sheet.numbers("r")
        episodes = Block.of({"rewards": returns, "dones": np.ones(len(returns), bool)})
        return Log("SB3 monitor", [episodes], returns_only=True)
    flags = {names.key(ours) for ours in FLAGS}
    labels = {names.key("episode"), names.key("env")}

    @cache
    def column(key: str) -> Column:
        if key in flags:
            return sheet.flags(key)
        return sheet.labels(key) if key in labels else sheet.numbers(key)

    return Log("CSV step log", [Block(header, column)])


class _Sheet:
    """The cells under a header. Each column is kept as one string until it is asked for."""

    def __init__(
        self, path: Path, header: list[str], lines: Iterator[str], above: int, delimiter: str
    ) -> None:
        self._path, self._header = path, header
        self._uses = Counter(name.casefold() for name in header)
        self._lines: list[int] = []
        rows = self._rows(lines, above, delimiter)
        pieces: list[list[str]] = [[] for _ in header]
        while batch := list(islice(rows, _BATCH_ROWS)):
            for piece, cells in zip(pieces, zip(*batch, strict=True), strict=True):
                piece.append(_GLUE.join(cells))
        self._texts = {name: _GLUE.join(pieces.pop()) for name in reversed(header)}
        self._decimal_comma = any(
            "," in text and _DECIMAL_COMMA.search(f"\0{text}\0") for text in self._texts.values()
        )

    def _rows(self, lines: Iterator[str], above: int, delimiter: str) -> Iterator[list[str]]:
        size = len(self._header)
        reader = csv.reader(lines, **_dialect(delimiter))
        for row in reader:
            if not "".join(row).strip() or (row[0].startswith("#") and len(row) < size):
                continue
            if row[0].strip() == self._header[0] and _cleaned(row) == self._header:
                continue  # logs that were appended to one another
            line = above + reader.line_num
            if len(row) < size or "".join(row[size:]).strip():
                raise InputError(
                    f"{self._path}, line {line:,}, has {len(row)} cell(s) under {size} headings. "
                    "Remove the line if it is cut off or no step, and quote cells with separators."
                )
            self._lines.append(line)
            yield row[:size]

    def labels(self, key: str) -> np.ndarray:
        """Episode numbers or names. Among numbers, a word such as "Total" is an error."""
        cells = self._cells(key)
        if not cells or re.fullmatch(r"[-+]?[\d.,]+", cells[0].strip()):
            return self.numbers(key)
        labels = np.array([cell.strip() for cell in cells])
        if (labels == "").any():
            raise self._bad(key, int(np.argmax(labels == "")), "Fill it in on every line.")
        return labels

    def flags(self, key: str) -> np.ndarray:
        words = [cell.strip().casefold() for cell in self._cells(key)]
        meaning = {word: _TRUTH.get(re.sub(r"[.,]0+(e\+0+)?$", "", word)) for word in set(words)}
        # An empty cell means "no" only in a column that never spells it out.
        if False not in meaning.values():
            meaning[""] = False
        flags = [meaning[word] for word in words]
        if None in flags:
            raise self._bad(key, flags.index(None), "Write 0 or 1, or true or false.")
        return np.array(flags, bool)

    def numbers(self, key: str) -> np.ndarray:
        """A number a row, or a vector where cells read like [0.1, 0.2]."""
        text = self._text(key).replace("−", "-")
        size = 1
        # A spreadsheet's (0.25) is a negative number and no vector.
        if vectors := re.match(r"\s*(\[|\([^)]*, )", text):
            text = re.sub(r"np\.(float|u?int)\d+", "", text)  # how NumPy 2 prints a list's numbers
            rows = [re.findall(r"[^\s,;\[\]()]+", cell) for cell in text.split(_GLUE)]
            size = len(rows[0])
            for index, row in enumerate(rows):
                if len(row) != size or not size:
                    raise self._bad(key, index, f"Give {size or 'some'} numbers on every line.")
            text = _GLUE.join(map(_GLUE.join, rows))
        elif self._decimal_comma:
            # Any other point may group thousands too, so it must not parse.
            text = _ungrouped(text, ".", ",").replace(".", "?").replace(",", ".")
        else:
            text = _ungrouped(text, ",", ".")
        cells = text.split(_GLUE) if self._lines else []
        values = np.fromiter(map(_number, cells), float, len(cells))
        if not np.isfinite(values).all():
            mark = "comma" if self._decimal_comma else "point"
            fix = f"Write a finite number, with a decimal {mark} and no thousands separator."
            raise self._bad(key, int(np.argmin(np.isfinite(values))) // size, fix)
        if not re.search(r"[.eE]", text) and np.abs(values).max(initial=0) < 2**53:
            values = values.astype(np.int64)
        return values.reshape(-1, size) if vectors else values

    def _text(self, key: str) -> str:
        if self._uses[key.casefold()] > 1:
            raise InputError(f"{self._path} has two columns named {key!r}. Rename or remove one.")
        return self._texts[key]

    def _cells(self, key: str) -> list[str]:
        return self._text(key).split(_GLUE) if self._lines else []

    def _bad(self, key: str, row: int, fix: str) -> InputError:
        cell = self._cells(key)[row].strip()
        found = repr(cell[:40]) if cell else "empty"
        return InputError(f"{self._path}, line {self._lines[row]:,}: {key!r} is {found}. {fix}")


def _find_header(stream: IO[str], chosen: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """The line and the separator that give the most known headings, then the most cells."""

    def score(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        names = Names("", candidate[2], chosen)
        return sum(bool(names.parts(ours)) for ours in ALIASES), len(candidate[2])

    candidates = (
        (index, delimiter, _cleaned(next(csv.reader([line.strip("\r\n")], **_dialect(delimiter)))))
        for index, line in enumerate(islice(stream, HEADER_LINES))
        for delimiter in ",;\t|"
        if delimiter in line
    )
    return max(candidates, key=score, default=(0, ",", [""]))


def _dialect(delimiter: str) -> dict:
    return {"delimiter": delimiter, "skipinitialspace": True}


def _cleaned(row: list[str]) -> list[str]:
    """Headings without padding, without the # of `numpy.savetxt` and without empty last cells."""
    headings = [cell.strip().lstrip("#\ufeff ") for cell in row]
    while len(headings) > 1 and not headings[-1]:
        headings.pop()
    return headings


def _ungrouped(text: str, thousands: str, decimal: str) -> str:
    """Drops the separators of thousands from numbers whose decimal mark leaves no doubt."""
    mark = f"[{thousands} '\u00a0\u202f]"
    return re.sub(rf"{mark}(?<=\d.)(?=(\d{{3}}{mark}){{0,5}}\d{{3}}[{decimal}]\d)", "", text)


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan

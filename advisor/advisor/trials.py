"""Returns or successes from a table of one row per episode, as people type or export it."""

import csv
import os
import re
import unicodedata
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from advisor_rl.errors import InputError
from advisor_rl.files import parsing, read_head, user_path

MAX_BYTES = 16 * 2**20
HEADER_LINES = 50

_ONE_COLUMN = "\x1f"  # a separator that text does not contain
_SEPARATORS = (_ONE_COLUMN, "\t", ";", "|", ",", " ")
_OUTCOME = r"success(es|ful)?|succeeded|outcome|results?"
_NAMES = (r"returns?|r", r"rewards?|rew|scores?", _OUTCOME)  # in order of preference
_FILLER = r"(ep|episode|episodic|trial|task|total|sum|cumulative|is|policy|demo|dataset|eval) "
_COUNTER = r"(trial|episode|ep|run|attempt|rollout|demo)s?( (id|no|nr|num|number))?|id|index|no|#"
_GROUP = r"policy|method|agent|algo(rithm)?|model|checkpoint|controller"
_NOT_RETURNS = rf"{_COUNTER}|.*\b(seed|length|steps?|time|duration|cost|loss|errors?|fail\w*)\b.*"
_SUMMARY = r"(\w+ )?(mean|average|avg|total|sum|median|std|sd|stdev|min|max|count|rate)"
_EXTENT = r"( \w+| (of|over|n) \d+( \w+)?)?"  # as in "Mean of 20 trials"
_YES = ("yes", "y", "true", "success", "successful", "succeeded", "pass", "passed", "ok", "✓", "✔")
_NO = ("no", "n", "false", "fail", "failed", "failure", "unsuccessful", "✗", "✘")
_WORDS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
_NUMBER = r"[-+]?(([1-9]\d{0,2}([%s' ]\d{3})+|\d+)([%s]\d*)?|[%s]\d+)(e[-+]?\d{1,2})?"
_NUMBERS = {mark: re.compile(_NUMBER % (group, mark, mark)) for mark, group in (".,", ",.")}


class _TableError(Exception):
    """A cause and its fix, still without the file's name."""


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]

    def __getitem__(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    def named(self, pattern: str) -> list[int]:
        return [i for i, cell in enumerate(self.cells) if re.fullmatch(pattern, _name(cell))]

    def refusal(self, index: int, complaint: str) -> _TableError:
        shown = repr(self[index][:40]) if self[index] else "a blank cell"
        return _TableError(f"Line {self.line} has {shown}, {complaint}")


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: _Row  # line 0 and no cells, if there is none
    columns: list[int]  # those that may hold the returns


def holds_returns(path: str | os.PathLike[str]) -> bool:
    """Whether this is a text table for `read_returns`, not a dataset or a log of single steps."""
    try:
        head = read_head(user_path(path))
        if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            return True  # so that `read_returns` says how to save it
        lines = _lines(head)[:HEADER_LINES]
        named = [layout for layout, _ in _headers(lines, None) if layout.columns]
        cells = (c for sep in _SEPARATORS[:-1] for row in _rows(lines, sep) for c in row.cells)
        return bool(named) or any(map(_is_value, cells))
    except InputError, _TableError, csv.Error:
        return False


def read_returns(
    path: str | os.PathLike[str], *, column: str | None = None, option: str = "--column"
) -> NDArray[np.float64]:
    """One return per episode, with 1 for a success and 0 for a failure.

    `column` names the column to read. `option` is how the user gives it, for messages.
    """
    read_head(path := user_path(path))
    with parsing(path, "a table"):
        try:
            if path.stat().st_size > MAX_BYTES:
                raise _TableError(f"It is over {MAX_BYTES >> 20} MiB. Keep one row per episode.")
            lines = _lines(path.read_bytes())
            layout = _layout([line[:8192] for line in lines[:HEADER_LINES]], column, option)
            rows = _episodes(lines, layout)
            if column is None:
                _check_meaning(rows, layout, option)
            return _values(rows, layout)
        except _TableError as error:
            raise InputError(f"{path}: {error}") from None


def _lines(content: bytes) -> list[str]:
    # Only names and notes can be in another encoding, so a replaced character changes no number.
    text = content.decode("utf-8-sig", errors="replace")
    if re.search(r"[\x00-\x08\x0e-\x1f]|\A\s*(\{|\[\s*[-\d\[{])", text):
        raise _TableError("It is not a table in UTF-8 text. Save it as CSV UTF-8.")
    return [f"{line}\n" for line in re.split(r"\r\n?|\n", text)]


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for raw in reader:
        raw = [cell.rstrip(",; ").lower() for cell in raw]  # a lone column can end in separators
        cells = [unicodedata.normalize("NFKC", c).replace("−", "-").strip(" \t") for c in raw]
        line = lines[reader.line_num - 1].strip()
        filled = any(cells) or line == '""'  # how pandas writes a lone NaN
        if filled and not re.fullmatch(r"```\w*|sep=.?|\|[-:| ]+\|", line):
            yield _Row(reader.line_num, cells)


def _name(cell: str) -> str:
    """'Episode_Return (m)' becomes 'return', and 'Trial #' becomes 'trial'."""
    words = " ".join(re.findall(r"[^\W_]+|[,;|\t]", re.split(r"[(\[]", cell[:100])[0]))
    return re.sub(rf"^({_FILLER})+(?={'|'.join(_NAMES[1:])}|return)", "", words) or cell[:100]


def _is_number(cell: str) -> bool:
    return len(cell) < 64 and any(number.fullmatch(cell) for number in _NUMBERS.values())


def _is_value(cell: str) -> bool:
    return cell in _WORDS or _is_number(cell)


def _names_steps(row: _Row) -> bool:
    states = row.named(r"(obs|observations?|states?)( .*|\d*)|s\d+")
    actions = row.named(r"(act|actions?)( .*|\d*)|a\d+")
    return bool(states and actions) or len(row.named(r"(obs|observation|action) ?\d+")) > 1


def _headers(lines: list[str], wanted: str | None) -> Iterator[tuple[_Layout, _Row]]:
    """Each reading of a row above the data as the header, with the row below it."""
    for separator in _SEPARATORS:
        for row, below in pairwise([*_rows(lines, separator), _Row(0, [])]):
            first = next(filter(None, row.cells), "")
            columns = next(filter(None, map(row.named, _NAMES)), [])
            if wanted:
                columns = [i for i, cell in enumerate(row.cells) if cell == wanted]
            numbers = any(_is_number(cell) and cell != wanted for cell in row.cells)
            if (_is_value(first) and (numbers or not columns)) or re.match(r"\d+[,;|\t]", first):
                break
            if _names_steps(row):
                raise _TableError("It logs single steps. Give one row per episode with its return.")
            if not numbers and (separator != " " or len(row.cells) == len(below.cells) > 1):
                yield _Layout(separator, row, columns), below


def _layout(lines: list[str], column: str | None, option: str) -> _Layout:
    """Find the header by its names, which also tells the separator from a decimal comma."""
    wanted = column and unicodedata.normalize("NFKC", column).strip().lower()
    headers = list(_headers(lines, wanted))
    # A title can say "Results" too, so a name with a value right below it counts for more.
    ranked = [
        ((_is_value(below[it.columns[0]]), it.separator != " ", len(it.header.cells)), it)
        for it, below in headers
        if it.columns
    ]
    titles = [it.header for it, _ in headers if it.separator != " " and it.header[0][:2] != "# "]
    header = max(titles, key=lambda row: sum(map(bool, row.cells)), default=_Row(0, []))
    names = [repr(cell[:40]) for cell in header.cells[:12] if cell]
    if ranked:
        (above_value, _, width), layout = max(ranked, key=lambda pair: pair[0])
        if len(layout.columns) > 1:
            both = " and ".join(repr(layout.header[i]) for i in layout.columns[:5])
            raise _TableError(f"The columns {both} could each be meant. Choose one with {option}.")
        if above_value or width >= len(names):
            return layout
    if wanted or len(names) > 1 or re.fullmatch(_NOT_RETURNS, _name(header[0])):
        raise _TableError(
            f"No column is named {repr(column) if wanted else 'return, score or success'} (found: "
            f"{', '.join(names) or 'no names'}). Choose one with {option}, or add a header line."
        )
    if re.search(r"\d|^(nan?|n/a|none|null|-?inf\w*|#.*[!?a]|\W*)$", header[0]) and header.line:
        raise header.refusal(0, "neither a number nor a name. Correct it, or add a header line.")
    return _Layout(_ONE_COLUMN, header, [0])


def _episodes(lines: list[str], layout: _Layout) -> list[_Row]:
    """The rows below the header, less comments and summaries."""
    header, (index,) = layout.header, layout.columns
    rows = [row for row in _rows(lines, layout.separator) if row.line > header.line]
    rows = [row for row in rows if not row[0].startswith("# ")]
    counters = [i for i in header.named(f"{_COUNTER}|") if i != index and rows[:1]]
    counter = next((i for i in counters if re.search(r"\d", rows[0][i])), None)
    spill = not header[index + 1] or index + 1 in header.named("notes?|comments?|remarks?")
    episodes = []
    for row in rows:
        for at, cell in enumerate(row.cells):
            swallowed = cell.partition("\n")[2]
            if swallowed and any(map(_is_value, re.split(f"[\n{layout.separator}]", swallowed))):
                raise row.refusal(at, "where a quotation mark joins rows. Remove the mark.")
        if any(row.cells[max(len(header.cells), 1) :]) or (
            layout.separator == "," and spill and row[index + 1].isdigit()
        ):
            raise _TableError(
                f"Line {row.line} has more cells than the header has names. "
                "Name every column, and write decimals with a point."
            )
        labels = [at for at in row.named(_SUMMARY + _EXTENT) if at != index]
        if counter is None or counter in labels or not re.search(r"\d", row[counter]):
            if labels and counter is not None:
                continue
            if labels:
                raise row.refusal(labels[0], "which marks a summary, not an episode. Delete it.")
            if counter is not None:
                raise row.refusal(counter, "not an episode's number. Number the row or delete it.")
        episodes.append(row)
    if not episodes:
        raise _TableError("It has no rows of returns. Add one row per episode.")
    for at in header.named(_GROUP):
        if other := next((row for row in episodes if row[at] not in ("", rows[0][at])), None):
            raise other.refusal(at, f"unlike {rows[0][at][:40]!r} above. Keep one policy a file.")
    if counter is None:
        _check_last_row(episodes, index)
    return episodes


def _check_last_row(rows: list[_Row], index: int) -> None:
    """Refuse an unlabelled last value that the others explain too well for chance."""
    cells = [row[index].replace(",", ".") for row in rows]
    if len(cells) < 4 or not all(re.fullmatch(r"-?\d{1,30}(\.\d*)?", cell) for cell in cells):
        return
    others, last = np.array(cells[:-1], dtype=np.float64), float(cells[-1])
    unit = 10.0 ** -len(cells[-1].partition(".")[2])
    rounding = unit / 2 if unit < others.std() / 50 or np.isin(others, (0, 1)).all() else 0
    for name, value in (("sum", others.sum()), ("mean", others.mean())):
        if abs(last - value) <= rounding + 1e-9 * abs(value) and last not in others:
            advice = "Delete it or, if it is an episode, add a 'trial' column."
            raise rows[-1].refusal(index, f"which is the {name} of the rows above. {advice}")


def _check_meaning(rows: list[_Row], layout: _Layout, option: str) -> None:
    """Refuse a column, chosen by its name alone, that may hold something else."""
    header, (index,) = layout.header, layout.columns
    if index in header.named("r|rew|rewards?"):
        counters = header.named(_COUNTER)
        repeats = counters and all(any(a[i] == b[i] for a, b in pairwise(rows)) for i in counters)
        if repeats or (not counters and header.named("step|timestep|dones?|terminal|terminated")):
            raise _TableError(
                "It seems to hold a reward for each step. Give one row per episode or, "
                f"if it has that, confirm the column with {option}."
            )
    decimals = len(rows) > 2 and all("." in row[index] for row in rows[1:])
    if decimals and not header.line and rows[0][index] == "0":
        raise rows[0].refusal(index, "which may be pandas' header. Head the column 'return'.")
    # "success" above "fail" may be a trial, and "failed" above "yes" may be a name.
    first, rest = (header, rows) if header.line else (rows[0], rows[1:])
    spelled = [bool(re.match("(un)?succe|fail|pass|ok", row[index])) for row in (first, *rest)]
    doubtful = any(spelled[1:]) if header.line else rest and not any(spelled[1:])
    if first[index] in _WORDS and spelled[0] and doubtful and not header.named(_COUNTER):
        raise first.refusal(index, "which may be a name or a trial. Head the column 'outcome'.")


def _values(rows: list[_Row], layout: _Layout) -> NDArray[np.float64]:
    (index,) = layout.columns
    cells = [row[index] for row in rows]
    for row, cell in zip(rows, cells, strict=True):
        if not _is_value(cell):
            several = not layout.header.line and re.search(r"[,;|\s]", cell)
            advice = "Name the columns in a header" if several else "Correct it or delete the row"
            raise row.refusal(index, f"not one plain number or yes/no. {advice}.")
    if layout.separator == _ONE_COLUMN and all(re.match(r"\d+[, ]", cell) for cell in cells):
        whole = [int(re.split("[, ]", cell)[0]) for cell in cells]
        if not layout.header.line or (whole[0] < 2 and set(np.diff(whole)) == {1}):
            advice = "Name each column in a header line, or write decimals with a point."
            raise rows[0].refusal(index, f"which may be one number or two. {advice}")
    readings = {mark: np.array([_value(cell, mark) for cell in cells]) for mark in _NUMBERS}
    point, comma = readings.values()
    values = comma if np.isnan(point).any() else point
    if np.isnan(values).any():
        worst = max(int(np.isnan(reading).argmax()) for reading in (point, comma))
        raise rows[worst].refusal(index, "unlike the rows above. Use one decimal mark throughout.")
    if not np.isnan(comma).any() and (differs := values != comma).any():
        # 1.234 is a decimal, except where a spreadsheet with decimal commas may have written it.
        hundreds = layout.separator != "," and any(re.fullmatch(r"-?\d{3}", c) for c in cells)
        if hundreds or layout.separator == ";" or any("," in cell for cell in cells):
            advice = "Leave out thousands separators, or write one more decimal."
            complaint = f"where the mark may set off thousands or decimals. {advice}"
            raise rows[differs.argmax()].refusal(index, complaint)
    if (other := ~np.isin(values, (0, 1))).any() and any(cell in _WORDS for cell in cells):
        raise rows[other.argmax()].refusal(index, "among yes/no values. Use one kind throughout.")
    return values


def _value(cell: str, mark: str) -> float:
    """The cell's value if `mark` is the decimal mark, and NaN if it cannot be."""
    if not _NUMBERS[mark].fullmatch(cell):
        return _WORDS.get(cell, np.nan)
    return float(re.sub(rf"[^-+e\d{mark}]", "", cell).replace(mark, "."))

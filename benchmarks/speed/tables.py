"""Markdown for the results."""


def table(header, rows, note="", labels=1):
    """The first `labels` columns are text, and the rest are figures."""
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, rule, *rows)]
    return "\n".join([*lines, "", note]).strip()

"""What `advisor inspect` shows."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.table import Table

from advisor.cli.layout import Row, fact_rows, finding_rows, listed, number, rows


def view(found: dict[str, Any]) -> RenderableType:
    return rows(_checkpoint(found) if found["kind"] == "checkpoint" else _data(found))


def _data(d: dict[str, Any]) -> Iterator[Row]:
    yield "Dataset", f"{d['name']} ({d['format']})"
    partial = f", and {d['partial_episodes']:,} cut short" if d.get("partial_episodes") else ""
    yield "Episodes", f"{d['episodes']:,} complete{partial}"
    if d["steps"] is not None:
        yield "Split", d["split"]
        yield "Steps", f"{d['steps']:,}, from {d['shortest']:,} to {d['longest']:,} an episode"
        yield "Shapes", f"observation {d['observation']}; action ({d['actions']})"
    if d.get("env"):
        yield "Made in", d["env"]
    if d["mean_return"] is not None:
        edges, counts = d["histogram"]["edges"], d["histogram"]["counts"]
        scale = edges[-1] - edges[0]
        yield "Return", f"{number(d['mean_return'], scale)} ± {number(d['sd_return'], scale)}"
        bars = Table.grid(padding=(0, 1))
        for justify in ("right", "left", "right", "left"):
            bars.add_column(justify=justify)
        for low, high, count in zip(edges, edges[1:], counts, strict=False):
            bar = "█" * -(-30 * count // max(counts))
            bars.add_row(number(low, scale), "to", number(high, scale), f"{bar} {count:,}")
        yield "", bars
    yield from finding_rows(d["findings"])


def _checkpoint(d: dict[str, Any]) -> Iterator[Row]:
    yield "Checkpoint", f"{d['name']} ({d['format']})"
    yield "Actor", _network(d["actor"]) or "opaque: fine-tuning distils it first"
    yield "Critics", _network(d["critic"]) or "none: fine-tuning fits them first"
    if d["critic"]:
        s = d["settings"]
        temperature = f", temperature {s['temperature']:.3g}" if s["algorithm"] == "sac" else ""
        yield "Agent", f"{s['algorithm'].upper()}, discount {s['discount']:g}{temperature}"
    if d["observation"]:
        yield "Takes", d["observation"]
    if d["env"]:
        yield "Made in", d["env"]
    if d["training_return"] is not None:
        value = d["training_return"]
        yield "Return", f"{number(value, value)} in its last training episodes"
    yield from fact_rows(d["load"])
    yield from listed("Notes", d["notes"])


def _network(mlp: dict[str, Any] | None) -> str:
    if mlp is None:
        return ""
    members = f"{mlp['members']} × " if mlp["members"] > 1 else ""
    norm = "" if mlp["layer_norm"] == "none" else ", LayerNorm"
    return f"{members}{' → '.join(map(str, mlp['sizes']))}, {mlp['activation']}{norm}"

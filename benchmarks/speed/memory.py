"""The peak resident memory of a million steps of SAC, beside SB3's."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchmarks.speed import jobs
from benchmarks.speed.tables import table
from benchmarks.speed.turns import opened, run_until
from benchmarks.speed.workload import CHEETAH, WARMUP

SAMPLE_EVERY = 0.2
PARTS = {
    "peak": "Peak, MiB",
    "own": "Allocated",
    "files": "Mapped files",
    "children": "Children's own",
    "shared": "Children's shared",
}


def measure(options):
    steps, learning = (10_000, 250) if options.quick else (1_000_000, 2_000)
    if options.learn_throughout:
        learning = steps - WARMUP
    work = {"warmup": steps - learning, "steps": steps}
    entrants = {
        "advisor": jobs.finetune(CHEETAH, "sac", "--compile", **work),
        "SB3": jobs.online_peer("sb3", CHEETAH, "sac", **work),
    }
    sharing = {"OMP_WAIT_POLICY": "passive"}  # they run at once, and spinning would starve both
    with opened({k: replace(job, environment=sharing) for k, job in entrants.items()}) as sides:
        peaks = {side: Counter() for side in sides.values()}

        def sample(side):
            peaks[side] = max(peaks[side], resident(side.process.pid), key=lambda x: x["peak"])

        run_until(sides.values(), sample, SAMPLE_EVERY)
    rows = [
        [
            name,
            *(f"{peaks[side][part] / 1024:,.0f}" for part in PARTS),
            f"{peaks[side]['peak'] / peaks[sides['SB3']]['peak']:.2f}x",
        ]
        for name, side in sides.items()
    ]
    return table(
        ["Side", *PARTS.values(), "Against SB3"],
        rows,
        f"Target: no more than SB3's. {steps:,} steps on {CHEETAH}, of which the last "
        f"{learning:,} learn and the rest only fill the buffer (`--learn-throughout` has them all "
        f"learn). The whole process group is sampled every {SAMPLE_EVERY} s. The peak is the sum "
        "of the next three columns: what a child shares with its parent is counted only once.",
    )


def resident(group):
    """KiB. The leader counts with its high-water mark, which no sampling can miss."""
    parts = Counter()
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):  # it has ended
            if pid == group:
                sizes = _sizes(f"/proc/{pid}/status")
                highest, files = max(sizes["VmHWM"], sizes["VmRSS"]), sizes["RssFile"]
                parts.update(
                    peak=highest, own=highest - files, files=files, anonymous=sizes["RssAnon"]
                )
            elif os.getpgid(pid) == group:
                sizes = _sizes(f"/proc/{pid}/smaps_rollup")
                private = sizes["Private_Clean"] + sizes["Private_Dirty"]
                parts.update(peak=private, children=private, shared=sizes["Rss"] - private)
    return parts


def _sizes(path):
    return Counter({k: int(n) for k, n in re.findall(r"(\w+):\s+(\d+) kB", Path(path).read_text())})

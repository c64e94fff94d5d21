"""The hardware, the versions, and the most arithmetic that the cores can do."""

import os
import platform
import re
import time
from contextlib import suppress
from pathlib import Path

import torch
from benchmarks.speed.commands import peer_python, run

_PACKAGES = {
    "sb3": ("o2o-advisor", "torch", "gymnasium", "mujoco", "stable-baselines3"),
    "sbx": ("sbx-rl", "jax", "mujoco"),
    "d3rlpy": ("d3rlpy", "torch"),
}
_VERSIONS = """import sys, importlib.metadata as m
print(", ".join(f"{name} {d.version}" for name in sys.argv[1:] for d in m.distributions(name=name)))
"""


def description():
    about = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", about)
    features = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in about]
    lines = [
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores "
        f"({', '.join(features)}), {torch.get_num_threads()} threads",
        f"GPU: {torch.cuda.get_device_name() if torch.cuda.is_available() else 'none'}",
        f"Python {platform.python_version()}",
    ]
    for peer, names in _PACKAGES.items():
        with suppress(RuntimeError):  # a section that needs the peer says that it is missing
            lines.append(run(peer_python(peer), "-c", _VERSIONS, *names).strip())
    return "\n".join(f"- {line}" for line in lines)


def best_flops(precision, size=1536, seconds=0.25):
    """Per second, in the quickest of many large products on all cores, by BLAS or by oneDNN."""
    a, b = torch.randn(2, size, size).to(getattr(torch, precision))
    products = [lambda: a @ b]
    if torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""))
    times = []
    for product in products:
        end = time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            product()
            times.append(time.perf_counter() - began)
    return 2 * size**3 / min(times)


class Limit:
    """A step's arithmetic at the best rate that any probe has found."""

    def __init__(self):
        self.rates = {}

    def probe(self, precision):
        self.rates[precision] = max(self.rates.get(precision, 0), best_flops(precision))

    def distance(self, precision, flops, steps_per_second):
        return f"{self.rates[precision] / flops / steps_per_second:.1f}x"

    def __str__(self):
        found = " and ".join(f"{rate / 1e9:.0f} GFLOP/s in {p}" for p, rate in self.rates.items())
        return (
            "Over the limit: a step's time over that of its matrix products at the best rate of a "
            f"large one on all cores, which was {found}."
        )

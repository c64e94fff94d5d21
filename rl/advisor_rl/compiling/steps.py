"""A step: a function on tensors of fixed shapes that runs eagerly until it is compiled."""

import hashlib
import os
import pickle
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from advisor_rl.compiling import cache, tracing
from advisor_rl.compiling.libraries import load


class Step:
    """`function(*fixed, *arguments)`, for arguments that are laid out as those in `example` are.

    The function gives named tensors, which a later call may overwrite. It must pickle, and its
    `repr` must tell it from any that computes something else, as a frozen dataclass's method does.
    A `brief` one is too short to be worth sharing among threads.
    """

    def __init__(
        self,
        function: Callable[..., dict[str, Tensor]],
        fixed: tuple,
        *example: Tensor,
        brief: bool = False,
    ) -> None:
        self._function, self._inputs, self._brief = function, (*fixed, *example), brief
        self._bound = tree_leaves(fixed)
        self.run: Callable[..., dict[str, Tensor]] = partial(function, *fixed)

    def compiled(self, threads: int) -> Callable[..., dict[str, Tensor]]:
        """What can take the place of `run`. Making it changes no tensor."""
        if self.on_gpu:
            return partial(tracing.for_gpu(self._function, self._inputs), *self._bound)
        threads = 1 if self._brief else threads
        build = partial(_build_elsewhere, self._function, self._inputs, threads)
        with cache.entry(self._key(threads), build) as folder:
            return load(folder, self._bound, keep_gil=self._brief)

    @property
    def on_gpu(self) -> bool:
        return tree_leaves(self._inputs)[0].is_cuda

    def _key(self, threads: int) -> str:
        layouts = [(x.shape, x.stride(), x.dtype) for x in tree_leaves(self._inputs)]
        machine = sorted(torch.cpu.get_capabilities().items()), platform.libc_ver(), threads
        described = repr((self._function, layouts, machine, torch.__version__, _source_hash()))
        return hashlib.sha256(described.encode()).hexdigest()[: cache.KEY_LENGTH]


def compile_steps(*steps: Step) -> None:
    """All of them, or on a failure none."""
    threads = torch.get_num_threads()
    # A GPU's steps go one by one, as they compile in this process and Inductor is not thread-safe.
    with ThreadPoolExecutor() as pool:
        apart = {step: pool.submit(step.compiled, threads) for step in steps if not step.on_gpu}
        runs = [apart[step].result() if step in apart else step.compiled(threads) for step in steps]
    for step, run in zip(steps, runs, strict=True):
        step.run = run


def _build_elsewhere(*arguments: object) -> None:
    """Inductor takes seconds to import and 200 MB, which the run is spared in this way."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):  # Inductor's choice, which it would find missing only at the end
        raise RuntimeError(f"there is no C++ compiler called {compiler}")
    done = subprocess.run(
        [sys.executable, "-P", "-c", f"import {tracing.__name__} as t; t.build_from_stdin()"],
        input=pickle.dumps(arguments),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    if done.returncode:
        raise RuntimeError(done.stdout.decode(errors="replace") or f"status {done.returncode}")


def _source_hash() -> str:
    """Of the files as they are now, since the process that builds a library reads them anew."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

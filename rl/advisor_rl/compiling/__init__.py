"""Making a step that is written once run fast: as a shared library, or as a CUDA graph."""

from advisor_rl.compiling.cuda_graphs import graphed
from advisor_rl.compiling.steps import Step, compile_steps

__all__ = ["Step", "compile_steps", "graphed"]

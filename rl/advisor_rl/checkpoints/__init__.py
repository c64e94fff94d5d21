"""Reading other libraries' checkpoints into one description, and writing our own."""

from advisor_rl.checkpoints.binding import bind
from advisor_rl.checkpoints.checkpoint import Checkpoint, Fact
from advisor_rl.checkpoints.exporting import export
from advisor_rl.checkpoints.formats.native import save_checkpoint
from advisor_rl.checkpoints.loading import load_checkpoint
from advisor_rl.checkpoints.options import LoadOptions

__all__ = [
    "Checkpoint",
    "Fact",
    "LoadOptions",
    "bind",
    "export",
    "load_checkpoint",
    "save_checkpoint",
]

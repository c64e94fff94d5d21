"""Choosing where tensors live."""

import re

import torch

from advisor_rl.errors import InputError


def pick_device(name: str) -> torch.device:
    """The device of that name. "auto" is the first GPU where there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]?))?", name):
        raise InputError(f"There is no device called {name}. Use auto, cpu, cuda or cuda:N.")
    kind, _, index = name.partition(":")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no device {name} on this machine. Use --device cpu.")
    return torch.device(name)

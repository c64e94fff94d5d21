"""Recognising a checkpoint by its content, and applying what the user says about it."""

import os
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from advisor_rl.actor import Actor
from advisor_rl.checkpoints import facts
from advisor_rl.checkpoints.checkpoint import ACTIVATION, NORMALISER, SCALING, Checkpoint
from advisor_rl.checkpoints.formats import (
    bare,
    cleanrl,
    corl,
    d3rlpy,
    native,
    onnx,
    programs,
    rsl_rl,
    sb3,
    sequential,
)
from advisor_rl.checkpoints.formats.sb3_sidecars import normalised
from advisor_rl.checkpoints.normalizers import WRAPPER_CLIP, read_statistics
from advisor_rl.checkpoints.options import LoadOptions
from advisor_rl.checkpoints.torch_files import read_torch
from advisor_rl.data.log import naturally_sorted
from advisor_rl.errors import InputError
from advisor_rl.files import ZIP_MAGIC, check_unpacked_size, open_zip, parsing, read_head, user_path
from advisor_rl.networks import ACTIVATIONS, Network

RUN_POLICY = "policy.safetensors"
"""The policy that a run folder stands for."""

_NO_OPTIONS = LoadOptions()


def load_checkpoint(source: Any, options: LoadOptions = _NO_OPTIONS) -> Checkpoint:
    """Read a file or a folder, or take a Stable-Baselines3 model, a module or any function."""
    if isinstance(source, str | os.PathLike):
        path = _file(user_path(source))
        with parsing(path, "a checkpoint"):
            checkpoint = replace(_read(path, options), name=str(source))
            _check_networks(checkpoint)
    else:
        checkpoint = _from_object(source, options)
    return _overridden(checkpoint, options)


def _from_object(source: Any, options: LoadOptions) -> Checkpoint:
    if isinstance(source, Checkpoint):
        return source
    if isinstance(source, Actor):
        return Checkpoint(source, format="advisor")
    if getattr(source, "__name__", "") == "predict" and sb3.is_live(getattr(source, "__self__", 0)):
        source = source.__self__  # left to itself, `predict` samples
    name = getattr(source, "__name__", type(source).__name__)
    if sb3.is_live(source):
        return replace(sb3.from_live(source, options), name=name)
    if isinstance(source, type):
        raise InputError(f"{name} is a class. Give an instance of it.")
    if not callable(source) and hasattr(source, "predict"):  # as d3rlpy's algorithms are
        return Checkpoint(source.predict, name)
    if not callable(source):
        raise InputError(
            f"The checkpoint is a {type(source).__name__}. Give a path, a Stable-Baselines3 "
            "model, a torch module, or a function from observations to actions."
        )
    return Checkpoint(sequential.as_actor(source) or source, name)


def _file(path: Path) -> Path:
    if not os.path.isdir(path):  # noqa: PTH112 (it does not raise on a name that is too long)
        zipped = f"{path}.zip"  # Stable-Baselines3 adds the suffix by itself
        return Path(zipped) if not os.path.lexists(path) and os.path.lexists(zipped) else path
    if (path / RUN_POLICY).exists():
        return path / RUN_POLICY
    if (path / "last.safetensors").exists():
        raise InputError(
            f"Nothing in {path} beat the policy that the run started from, which is no network and "
            "so was not saved there. Give that policy, or the run's last.safetensors."
            if (path / "summary.json").exists()
            else f"The run in {path} has not finished, so it has delivered no policy. "
            "Resume it, or give its last.safetensors or best.safetensors."
        )
    zips = sorted(path.glob("*.zip"))
    if len(zips) == 1:
        return zips[0]
    holds = f"{len(zips)} zip files" if zips else f"neither {RUN_POLICY} nor a zip file"
    raise InputError(f"{path} holds {holds}. Give the path of the checkpoint itself.")


def _read(path: Path, options: LoadOptions) -> Checkpoint:
    head = read_head(path)
    check_unpacked_size(path, path.stat().st_size)
    if head.startswith(ZIP_MAGIC):
        with open_zip(path) as archive:
            members = archive.namelist()
            if {"data", "policy.pth"} <= set(members):
                return sb3.read(archive, path, options)
            if program := programs.read(archive, path, options):
                return program
        if any(name.endswith("/data.pkl") for name in members):
            return _from_saved(read_torch(path.read_bytes(), path), path, options)
    elif head[8:9] == b"{" and not any(head[5:8]):  # the length of a JSON header, then the header
        with safetensors.safe_open(path, "pt") as file:
            names = naturally_sorted(file.keys())
            tensors = {name: file.get_tensor(name).clone() for name in names}
            description = (file.metadata() or {}).get(native.METADATA_KEY)
        if description is not None:
            return native.read(description, tensors, path)
        return _from_saved(tensors, path, options)
    elif head.startswith(pickle.PROTO):
        return _from_saved(read_torch(path.read_bytes(), path), path, options)
    elif onnx.is_onnx(head):
        return onnx.read(path, options)
    raise InputError(
        f"{path} is not a checkpoint in a known format. Give a Stable-Baselines3 zip, a d3rlpy, "
        "torch, safetensors or ONNX file, or a function as module:attribute."
    )


def _from_saved(saved: Any, path: Path, options: LoadOptions) -> Checkpoint:
    return (
        d3rlpy.read(saved, path)
        or rsl_rl.read(saved, path, options)
        or corl.read(saved, path)
        or cleanrl.read(saved, path)
        or bare.read(saved, path)
    )


def _check_networks(checkpoint: Checkpoint) -> None:
    """Raises ValueError for a file whose parts do not belong together."""
    actor, critic = checkpoint.actor, checkpoint.critic
    if actor is None:
        return
    networks: list[Network] = [actor.network, critic] if critic else [actor.network]
    for network in networks:
        moments = (network.moments.first, network.moments.second) if network.moments else ()
        for weights in (network.weights, network.target or network.weights, *moments):
            shapes = {name: w.shape for name, w in weights.items() if w.dtype == torch.float32}
            if shapes != network.mlp.shapes() or network.mlp.activation not in ACTIVATIONS:
                raise ValueError("weights that do not match their description")
    if actor.network.mlp.sizes[-1] != actor.action_width * (1 + actor.head.stochastic):
        raise ValueError("an output that does not match the actions")
    if critic and critic.mlp.sizes[0] != actor.observation_width + actor.action_width:
        raise ValueError("a critic that does not match the actor")
    if not all(weight.isfinite().all() for n in networks for weight in n.weights.values()):
        raise InputError(
            f"{checkpoint.name} holds weights that are NaN or infinite, so its training had "
            "diverged. Use an earlier checkpoint."
        )


def _overridden(checkpoint: Checkpoint, options: LoadOptions) -> Checkpoint:
    """Apply the options. Those that need the bounds or the dataset become the only choice."""
    unknowns, stated = checkpoint.unknowns, []
    choices = dict(unknowns.choices)
    if options.observation_keys:
        unknowns = replace(unknowns, keys_given=True)
    if options.activation:
        checkpoint = facts.with_activation(checkpoint, options.activation)
        stated.append(facts.known(ACTIVATION, options.activation, "--activation"))
        choices.pop(ACTIVATION, None)
    if options.action_scale:
        checkpoint = facts.with_scaling(checkpoint, options.action_scale, None)
        stated.append(facts.known(SCALING, options.action_scale, "--action-scale"))
        choices.pop(SCALING, None)
        if options.action_scale == "bounds":
            choices[SCALING] = ("bounds",)
    if options.normalizer is not None:
        checkpoint = _with_normalizer_option(checkpoint, options.normalizer)
        choices.pop(NORMALISER, None)
        if options.normalizer == "dataset":
            choices[NORMALISER] = ("dataset",)
        missing = unknowns.missing if options.normalizer == "dataset" else ""
        unknowns = replace(unknowns, missing=missing, last_inputs=None)
    return replace(checkpoint, unknowns=replace(unknowns, choices=choices)).stating(*stated)


def _with_normalizer_option(checkpoint: Checkpoint, option: str | os.PathLike[str]) -> Checkpoint:
    if option not in ("none", "dataset"):
        return _with_statistics_file(checkpoint, option)
    fact = facts.known(NORMALISER, str(option), "--normalizer")
    if option == "dataset" and checkpoint.unknowns.missing:
        source = "--normalizer: only an approximation of the statistics of training"
        fact = replace(fact, source=source, proved=False, fix="Give them with --normalizer FILE.")
    return facts.with_normalizer(checkpoint, None).stating(fact)


def _with_statistics_file(checkpoint: Checkpoint, option: str | os.PathLike[str]) -> Checkpoint:
    path = user_path(option)
    implied = {"clip_obs": WRAPPER_CLIP} if checkpoint.unknowns.missing else {}
    with parsing(path, "observation statistics"):
        statistics = {**implied, **read_statistics(path)}
        checkpoint = normalised(checkpoint, statistics, f"--normalizer {option}")
    normalizer = getattr(checkpoint.policy, "normalizer", None)
    if normalizer and not (np.isfinite(normalizer.mean) & (normalizer.scale > 0)).all():
        raise InputError(
            f"{path} holds a mean that is not finite or a deviation that is not positive. "
            "Save the very values by which training divided."
        )
    return checkpoint

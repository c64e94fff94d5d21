"""Synthetic transitions from a small diffusion model of the logged ones.

The method is SynthER (Lu et al., 2023), on the denoiser and the sampler of EDM (Karras et al.,
2022), at a size that suits a CPU.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from advisor_rl.agents.parameters import Parameters
from advisor_rl.data import Transitions
from advisor_rl.networks import Mlp, Weights
from advisor_rl.training.tabulation import Tabulation

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""D(x, σ): the expected clean rows, given noisy ones (batch, columns) and their σ (batch, 1)."""

_SIGMA_MAX, _SIGMA_MIN, _RHO = 80.0, 0.002, 7
_LOG_SIGMA_MEAN, _LOG_SIGMA_STD = -1.2, 1.2
_FREQUENCIES = 8
_LAYERS = 3
_LR = 3e-3
_BATCH = 256
_SAMPLE_BATCH = 512
_REPORT_EVERY = 100


def generate(
    rows: Transitions,
    *,
    seed: int,
    device: torch.device,
    on_progress: Callable[[str, int, int], None],
    size: int = 100_000,
    updates: int = 8_000,
    width: int = 256,
    noise_levels: int = 16,
) -> Transitions:
    """`size` new transitions, in no order, from a model that is fitted to `rows`."""
    # Every draw is made on the CPU, so that a seed means the same noise on any device.
    generator, rng = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    table = Tabulation(rows)
    columns = table.modelled.shape[1]
    inputs = columns + 2 * _FREQUENCIES + table.given.shape[1]
    mlp = Mlp((inputs, *[width] * _LAYERS, columns), "silu")
    parameters = Parameters.fresh(mlp.pack(mlp.initial(generator)).to(device), _LR)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)

    def denoiser(values: Tensor, picked: np.ndarray) -> Denoiser:
        return partial(denoise, mlp, mlp.unpack(values), table.given[picked].to(device))

    def batch_loss(picked: np.ndarray, values: Tensor) -> tuple[Tensor, Tensor]:
        clean = table.modelled[picked].to(device)
        sigma = (_LOG_SIGMA_MEAN + _LOG_SIGMA_STD * normal(_BATCH, 1)).exp()
        loss = denoising_loss(denoiser(values, picked), clean, sigma, normal(_BATCH, columns))
        return loss, loss

    batches = rng.choice(len(table.given), (updates, _BATCH), p=table.training_shares())
    for done, picked in enumerate(batches, start=1):
        parameters.descend(partial(batch_loss, picked))
        parameters.lr.fill_(_LR * (1 + math.cos(math.pi * done / updates)) / 2)
        if done % _REPORT_EVERY == 0 or done == updates:
            on_progress("Fitting a model of the data", done, updates)

    sources = rng.integers(len(table.given), size=size)
    samples = torch.empty(size, columns, dtype=torch.float32, device="cpu")
    for start in range(0, size, _SAMPLE_BATCH):
        stop = min(start + _SAMPLE_BATCH, size)
        fitted = denoiser(parameters.values, sources[start:stop])
        x = _SIGMA_MAX * normal(stop - start, columns)
        for sigma, lower in pairwise(schedule(noise_levels)):
            x = heun_step(fitted, x, sigma, lower)
        samples[start:stop] = x
        on_progress("Generating transitions", stop, size)
    return table.decode(samples, sources)


def denoise(mlp: Mlp, weights: Weights, given: Tensor, x: Tensor, sigma: Tensor) -> Tensor:
    """D = x / (σ² + 1) + σ / √(σ² + 1) · F(x / √(σ² + 1), ln(σ) / 4, given), at unit variance."""
    shrink = (sigma.square() + 1).rsqrt()
    angles = sigma.log() / 4 * torch.arange(1, _FREQUENCIES + 1, device=x.device)
    (output,) = mlp(weights, torch.cat([shrink * x, angles.sin(), angles.cos(), given], dim=1))
    return shrink.square() * x + sigma * shrink * output


def denoising_loss(denoiser: Denoiser, clean: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
    """The mean of (σ² + 1) / σ² · (D(x + σε, σ) - x)², which weighs all noise levels alike."""
    error = denoiser(clean + sigma * noise, sigma) - clean
    return ((1 + sigma**-2) * error.square()).mean()


def schedule(levels: int) -> list[float]:
    """Falling noise levels, evenly spaced in σ^(1/ρ), and then zero."""
    roots = np.linspace(_SIGMA_MAX ** (1 / _RHO), _SIGMA_MIN ** (1 / _RHO), levels)
    return [*(roots**_RHO).tolist(), 0.0]


def heun_step(denoiser: Denoiser, x: Tensor, sigma: float, lower: float) -> Tensor:
    """Follow dx/dσ = (x - D(x, σ)) / σ down to `lower`. At zero there is no slope to average."""

    def slope(at: Tensor, level: float) -> Tensor:
        return (at - denoiser(at, at.new_full((len(at), 1), level))) / level

    first = slope(x, sigma)
    euler = x + (lower - sigma) * first
    return x + (lower - sigma) * (first + slope(euler, lower)) / 2 if lower else euler

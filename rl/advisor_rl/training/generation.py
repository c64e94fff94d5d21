"""Synthetic transitions from a small diffusion model of the logged ones.

The method is SynthER (Lu et al., 2023), on the denoiser and the sampler of EDM (Karras et al.,
2022), at a size that suits a CPU.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from advisor_rl.agents.parameters import Parameters
from advisor_rl.data import Transitions
from advisor_rl.networks import Mlp, Weights

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""D(x, σ): the expected clean rows, given noisy ones (batch, columns) and their σ (batch, 1)."""

_SIGMA_MAX, _SIGMA_MIN, _RHO = 80.0, 0.002, 7
_LOG_SIGMA_MEAN, _LOG_SIGMA_STD = -1.2, 1.2
_FREQUENCIES = 8
_LAYERS = 3
_LR = 3e-3
_BATCH = 256
_SAMPLE_BATCH = 2048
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
    generator = torch.Generator().manual_seed(seed)
    coding, table = _Coding.fit(rows)
    columns = table.shape[1]
    mlp = Mlp((columns + 2 * _FREQUENCIES, *[width] * _LAYERS, columns), "silu")
    parameters = Parameters.fresh(mlp.pack(mlp.initial(generator)).to(device), _LR)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32).to(device)

    def batch_loss(values: Tensor) -> tuple[Tensor, Tensor]:
        clean = table[torch.randint(len(table), (_BATCH,), generator=generator)].to(device)
        sigma = (_LOG_SIGMA_MEAN + _LOG_SIGMA_STD * normal(_BATCH, 1)).exp()
        denoiser = partial(denoise, mlp, mlp.unpack(values))
        loss = denoising_loss(denoiser, clean, sigma, normal(_BATCH, columns))
        return loss, loss

    for done in range(1, updates + 1):
        parameters.descend(batch_loss)
        parameters.lr.fill_(_LR * (1 + math.cos(math.pi * done / updates)) / 2)
        if done % _REPORT_EVERY == 0 or done == updates:
            on_progress("Fitting a model of the data", done, updates)

    denoiser = partial(denoise, mlp, mlp.unpack(parameters.values))
    samples = torch.empty(size, columns, dtype=torch.float32)
    for start in range(0, size, _SAMPLE_BATCH):
        stop = min(start + _SAMPLE_BATCH, size)
        x = _SIGMA_MAX * normal(stop - start, columns)
        for sigma, lower in pairwise(schedule(noise_levels)):
            x = heun_step(denoiser, x, sigma, lower)
        samples[start:stop] = x
        on_progress("Generating transitions", stop, size)
    return coding.decode(samples)


def denoise(mlp: Mlp, weights: Weights, x: Tensor, sigma: Tensor) -> Tensor:
    """D = x / (σ² + 1) + σ / √(σ² + 1) · F(x / √(σ² + 1), ln(σ) / 4), for data of unit variance."""
    shrink = (sigma.square() + 1).rsqrt()
    angles = sigma.log() / 4 * torch.arange(1, _FREQUENCIES + 1, device=x.device)
    (output,) = mlp(weights, torch.cat([shrink * x, angles.sin(), angles.cos()], dim=1))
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


@dataclass(frozen=True, eq=False)
class _Values:
    """What each column of an array holds: a range, or only its two ends."""

    low: np.ndarray
    high: np.ndarray
    two_valued: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> "_Values":
        low, high = array.min(axis=0), array.max(axis=0)
        return cls(low, high, ((array == low) | (array == high)).all(axis=0))

    def nearest(self, array: np.ndarray) -> np.ndarray:
        ends = np.where(array > self.low / 2 + self.high / 2, self.high, self.low)
        return np.where(self.two_valued, ends, array.clip(self.low, self.high))


@dataclass(frozen=True, eq=False)
class _Coding:
    """Transitions as standardised rows (s, a, r, s' - s, terminal), and the way back.

    A step is small beside the spread of the states, so s' itself would lose it in the model's error.
    """

    mean: Tensor
    scale: Tensor
    fields: tuple[_Values, ...]

    @classmethod
    def fit(cls, rows: Transitions) -> tuple["_Coding", Tensor]:
        """The coding, and `rows` in it."""
        fields = [
            np.asarray(field, np.float32).reshape(len(rows.rewards), -1) for field in rows[:5]
        ]
        s, a, r, following, terminal = fields
        table = torch.from_numpy(np.hstack([s, a, r, following - s, terminal]))
        values = _Values.of(table.numpy())
        scale, mean = torch.std_mean(table, dim=0, correction=0)
        # Standardised, a rare reward or terminal would lie so far out that the sampler had to
        # choose it at noise levels that training hardly visits.
        half_gap = torch.from_numpy(values.high - values.low) / 2
        scale = torch.where(torch.from_numpy(values.two_valued), half_gap, scale)
        table.sub_(mean).div_(torch.where(scale > 0, scale, 1))
        return cls(mean, scale, tuple(map(_Values.of, fields))), table

    def decode(self, table: Tensor) -> Transitions:
        """The nearest transitions whose every column stays within the values of the data."""
        edges = np.cumsum([len(field.low) for field in self.fields])[:-1]
        s, a, r, change, terminal = np.hsplit((table * self.scale + self.mean).numpy(), edges)
        fields = s, a, r, s + change, terminal
        s, a, r, following, terminal = map(_Values.nearest, self.fields, fields)
        return Transitions(s, a, r[:, 0], following, terminal[:, 0].astype(bool))

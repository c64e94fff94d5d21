"""Stable-Baselines3 and sb3-contrib: SAC, TQC, TD3, DDPG, PPO, A2C, TRPO and RecurrentPPO."""

import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.checkpoints import layers
from advisor_rl.checkpoints.checkpoint import ACTIVATION, SCALING, Checkpoint, Unknowns
from advisor_rl.checkpoints.facts import COMMON_ACTIVATIONS, described
from advisor_rl.checkpoints.formats import sb3_sidecars
from advisor_rl.checkpoints.formats.sb3_archive import Archive
from advisor_rl.checkpoints.layers import State, UnsupportedError, modules, read_network, under
from advisor_rl.checkpoints.normalizers import attributes
from advisor_rl.checkpoints.opaque import Opaque, behind_memory
from advisor_rl.checkpoints.options import LoadOptions
from advisor_rl.networks import Network
from advisor_rl.settings import AgentSettings

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_DEFAULTS = AgentSettings()


def read(file: zipfile.ZipFile, path: Path, options: LoadOptions) -> Checkpoint:
    archive = Archive(file, path)
    checkpoint = sb3_sidecars.with_config(_translate(archive, options), path)
    if options.normalizer not in (None, "none", "dataset"):
        return checkpoint
    return sb3_sidecars.with_statistics(checkpoint, archive, path)


def is_live(source: Any) -> bool:
    """Whether `source` is a model or a policy of either library, judged without importing them."""
    own = any(kind.__module__.startswith(_LIBRARIES) for kind in type(source).__mro__)
    return own and hasattr(source, "predict")


def from_live(model: Any, options: LoadOptions) -> Checkpoint:
    """Read a model as it would be saved, or else leave the work to its own `predict`."""
    wrapper = model.get_vec_normalize_env() if hasattr(model, "policy") else None
    try:
        if not type(getattr(model, "policy", None)).__module__.startswith(_LIBRARIES):
            raise UnsupportedError("is a bare policy, or has a policy class of its own")
        model.save(saved := io.BytesIO())
        with zipfile.ZipFile(saved) as file:
            archive = Archive(file, "The model")
            checkpoint = _translate(archive, options)
            if wrapper is not None:
                return sb3_sidecars.normalised(checkpoint, vars(wrapper), "the model's wrapper")
            if model.get_env() is None:
                return sb3_sidecars.with_statistics(checkpoint, archive, None)
            return checkpoint
    except UnsupportedError:
        recurrent = hasattr(getattr(model, "policy", model), "lstm_actor")
        return Checkpoint((_RecurrentPredictor if recurrent else _Predictor)(model, wrapper))


class _Predictor:
    def __init__(self, model: Any, wrapper: Any) -> None:
        self._model, self._wrapper, self._memory = model, wrapper, None

    def __call__(self, observations: Any) -> np.ndarray:
        if self._wrapper is not None:
            observations = self._wrapper.normalize_obs(observations)
        actions, self._memory = self._model.predict(observations, self._memory, deterministic=True)
        return actions


class _RecurrentPredictor(_Predictor):
    def reset(self) -> None:
        self._memory = None


def _translate(archive: Archive, options: LoadOptions) -> Checkpoint:
    bounds, layout = archive.action_bounds(), archive.layout()
    state, kwargs = archive.tensors("policy"), archive.policy_kwargs
    extractor = str(kwargs.get("features_extractor_class", "FlattenExtractor"))
    if not re.search(r"\b(Flatten|Combined)Extractor", extractor) or any(
        "features_extractor." in key for key in state
    ):
        raise UnsupportedError("has a features extractor of its own")
    if any(key.endswith((".ra_mean", ".running_mean")) for key in state):
        raise UnsupportedError("has batch normalisation")

    on_policy = "action_net.weight" in state and "log_std" in state
    activation = options.activation or _activation(kwargs, "tanh" if on_policy else "relu")
    if on_policy:
        checkpoint = _on_policy(archive, state, activation, bounds)
    elif modules(state, "actor.mu"):
        checkpoint = _off_policy(archive, state, activation, bounds)
    else:
        raise UnsupportedError("is of an algorithm whose layers are not known")

    choices: dict[str, tuple[str, ...]] = {}
    if not str(archive.data["policy_class"].get("__module__")).startswith(_LIBRARIES):
        # A subclass may choose its activation in code.
        choices[ACTIVATION] = tuple(dict.fromkeys((activation, *COMMON_ACTIVATIONS)))
    checkpoint = replace(
        checkpoint,
        layout=layout,
        training_returns=archive.training_returns(),
        unknowns=Unknowns(choices),
    )
    checkpoint = described(checkpoint, "the file")
    if not bounds.center.any() and (bounds.radius == 1).all():
        # Where the environment's bounds turn out to be others, a wrapper may have rescaled them.
        return replace(checkpoint, unknowns=Unknowns({**choices, SCALING: ("bounds", "unit")}))
    return checkpoint


def _activation(kwargs: dict[str, Any], default: str) -> str:
    if "activation_fn" not in kwargs:
        return default
    named = re.fullmatch(r"<class 'torch\.nn\.[\w.]+\.(\w+)'>", str(kwargs["activation_fn"]))
    if activation := named and layers.activation_named(named[1]):
        return activation
    raise UnsupportedError(
        f"has an activation that is not known{f' ({named[1]})' if named else ''}"
    )


def _on_policy(archive: Archive, state: State, activation: str, bounds: ActionScale) -> Checkpoint:
    """There is no Q-function to inherit, so none of the settings that belong to one is kept."""
    body = modules(state, "mlp_extractor.shared_net.") + modules(state, "mlp_extractor.policy_net.")
    network = read_network(state, [[*body, "action_net"]], activation)
    memory = under(state, "lstm_actor.")
    log_std = state["log_std"]
    if log_std.ndim == 2:
        log_std = log_std.mean(0) if memory else _gsde_log_std(archive, network, log_std)
    if archive.policy_kwargs.get("squash_output"):
        head = Head("tanh", stochastic=True)
    else:
        head = Head("clip", stochastic=True)
        radius = np.where(bounds.radius == 0, 1, bounds.radius)
        network = layers.then_affine(network, np.diag(1 / radius), -bounds.center / radius)
        log_std = log_std - torch.tensor(radius, device="cpu").log()
    policy: Actor | Opaque
    policy = actor = Actor(layers.with_log_std(network, log_std), head, bounds)
    family = "PPO" if "clip_range" in archive.data else "A2C"
    if "cg_max_steps" in archive.data:
        family = "TRPO"
    if memory:
        policy, family = behind_memory(memory, actor), "RecurrentPPO"
    return Checkpoint(policy, format=f"Stable-Baselines3 {family}")


def _off_policy(archive: Archive, state: State, activation: str, bounds: ActionScale) -> Checkpoint:
    data, actor = archive.data, under(state, "actor.")
    optimizer, body = archive.tensors("actor.optimizer"), modules(actor, "latent_pi.")
    if "log_std.weight" in actor:
        head = Head(stochastic=True)
        network = read_network(actor, [[*body, ("mu", "log_std")]], activation, optimizer=optimizer)
    else:
        chain, target = [*body, *modules(actor, "mu.")], under(state, "actor_target.")
        head = Head()
        network = read_network(actor, [chain], activation, target=target, optimizer=optimizer)
    if "log_std" in actor:
        head = Head(stochastic=True, mean_clip=archive.policy_kwargs.get("clip_mean", 2.0) or None)
        network = layers.with_log_std(network, _gsde_log_std(archive, network, actor["log_std"]))

    critics, critic_optimizer = under(state, "critic."), archive.tensors("critic.optimizer")
    names = dict.fromkeys(key.partition(".")[0] for key in critics)
    members = [modules(critics, f"{name}.") for name in names]
    target = under(state, "critic_target.")
    critic = read_network(critics, members, activation, target=target, optimizer=critic_optimizer)
    critic = layers.mean_of_quantiles(critic)

    rate = data["learning_rate"] if isinstance(data["learning_rate"], float) else None
    settings = AgentSettings(
        discount=float(archive.value("gamma")),
        polyak=float(archive.value("tau") / (archive.value("target_update_interval") or 1)),
        batch_size=int(archive.value("batch_size")),
        actor_lr=rate or layers.learning_rate(optimizer, _DEFAULTS.actor_lr),
        critic_lr=rate or layers.learning_rate(critic_optimizer, _DEFAULTS.critic_lr),
    )
    if not head.stochastic:
        settings = _td3_settings(archive, settings)
        family = "DDPG" if (critic.mlp.members, settings.policy_delay) == (1, 1) else "TD3"
    elif "top_quantiles_to_drop_per_net" in data:
        settings, family = replace(_sac_settings(archive, settings), actor_critics="mean"), "TQC"
    else:
        settings, family = _sac_settings(archive, settings), "SAC"
    return Checkpoint(
        Actor(network, head, bounds),
        format=f"Stable-Baselines3 {family}",
        critic=critic,
        settings=settings,
    )


def _sac_settings(archive: Archive, settings: AgentSettings) -> AgentSettings:
    variables = archive.tensors("pytorch_variables") or archive.tensors("tensors")
    learned = variables.get("log_ent_coef")
    return replace(
        settings,
        algorithm="sac",
        temperature=float(archive.value("ent_coef") if learned is None else learned.exp()),
        temperature_lr=0.0 if learned is None else settings.actor_lr,
        target_entropy=float(archive.value("target_entropy")),
    )


def _td3_settings(archive: Archive, settings: AgentSettings) -> AgentSettings:
    noise = attributes(archive.value("action_noise") or {})
    noise = attributes(noise.get("_base_noise", noise))
    return replace(
        settings,
        actor_critics="first",
        policy_delay=int(archive.value("policy_delay")),
        target_noise=float(archive.value("target_policy_noise")),
        target_noise_clip=float(archive.value("target_noise_clip")),
        exploration_noise=float(np.mean(noise.get("_sigma", settings.exploration_noise))),
    )


def _gsde_log_std(archive: Archive, network: Network, log_std: torch.Tensor) -> torch.Tensor:
    """gSDE's variance is features² @ std². We take its value at the last state of training."""
    std = log_std.exp()
    if archive.policy_kwargs.get("use_expln"):
        std = torch.where(log_std > 0, log_std.log1p() + 1, std)
    last = archive.observations("_last_obs")
    rows = np.zeros((1, network.mlp.sizes[0])) if last is None else last
    x = torch.tensor(rows, dtype=torch.float32, device="cpu")
    hidden, width = len(network.mlp.sizes) - 2, network.mlp.sizes[-2]
    identity = torch.eye(width, dtype=torch.float32, device="cpu")[None]
    bare = {f"{hidden}.weight": identity, f"{hidden}.bias": x.new_zeros(1, width)}
    features = network.mlp({**network.weights, **bare}, x)[0]
    return (features.square().mean(0) @ std.square() + 1e-6).log() / 2

"""What Stable-Baselines3 keeps outside its zip: VecNormalize's statistics and the zoo's config."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from advisor_rl.checkpoints.checkpoint import KEY_ORDER, NORMALISER, Checkpoint
from advisor_rl.checkpoints.facts import assumed, known, with_normalizer
from advisor_rl.checkpoints.formats.sb3_archive import Archive
from advisor_rl.checkpoints.normalizers import attributes, normalizer_from, read_statistics
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.layout import TIME_LEFT, WHOLE, Layout

_ENV_ID = re.compile(r"[A-Za-z]\w*-v\d+$")
_SAME_STEP = 0.01
_ONE_STEP_APART = 0.1


def with_config(checkpoint: Checkpoint, path: Path) -> Checkpoint:
    """Take the environment and its wrappers from the zoo's names and its config.yml."""
    file, config = _config(path)
    wrappers = re.findall(r"\b[a-z_][\w.]*\.([A-Z]\w+)", _setting(config, r"\w*env_wrapper"))
    if "TimeFeatureWrapper" in wrappers and checkpoint.layout:
        parts = []
        for key, width in checkpoint.layout.parts:
            timed = key in (WHOLE, "observation")
            parts += [(key, width - 1), (TIME_LEFT, 1)] if timed else [(key, width)]
        layout = Layout.of(parts)
        order = known(KEY_ORDER, str(layout), "the file and its config.yml")
        checkpoint = replace(checkpoint, layout=layout).stating(order)
    names = (path.stem, file.parent.name) if file else (path.stem,)
    ids = [match[0] for name in names if (match := _ENV_ID.search(name))]
    if ids and (file or ids[0] in gym.registry) and not _setting(config, "env_kwargs"):
        others = tuple(name for name in wrappers if name != "TimeFeatureWrapper")
        return replace(checkpoint, env=EnvRecord(ids[0], wrappers=others))
    return checkpoint


def _config(path: Path) -> tuple[Path | None, str]:
    """The zoo keeps it in a folder named for the environment, and the Hub beside the zip."""
    places = [folder / "config.yml" for folder in _folders(path)]
    for file in filter(Path.is_file, places):
        text = file.read_text(errors="replace")
        if _setting(text, "n_timesteps"):
            return file, text
    return None, ""


def _folders(path: Path) -> list[Path]:
    own = path.with_suffix("")
    envs = [own] if own.is_dir() else [f for f in path.parent.iterdir() if _ENV_ID.match(f.name)]
    return [*envs, path.parent] if len(envs) == 1 else [path.parent]


def _setting(config: str, key: str) -> str:
    """The text of one value. The file is YAML with a Python tag, which no safe loader takes."""
    match = re.search(rf"^[ -] - - {key}\n((?:    .*\n?)+)", config, re.MULTILINE)
    return match[1].strip(" -\n") if match else ""


def normalised(checkpoint: Checkpoint, wrapper: Mapping[str, Any], source: str) -> Checkpoint:
    """Freeze a VecNormalize's statistics into the policy, and its reward scale into the critic."""
    normalizer = normalizer_from(wrapper, checkpoint.layout)
    checkpoint = with_normalizer(checkpoint, normalizer)
    if wrapper.get("norm_reward") and checkpoint.critic is not None:
        scale = float(attributes(wrapper["ret_rms"])["var"] + wrapper["epsilon"]) ** -0.5
        checkpoint = replace(checkpoint, settings=replace(checkpoint.settings, reward_scale=scale))
    value = "none" if normalizer is None else "saved statistics"
    return checkpoint.stating(known(NORMALISER, value, source))


def with_statistics(checkpoint: Checkpoint, archive: Archive, path: Path | None) -> Checkpoint:
    """Find the statistics that were saved with this very zip, or say that they are missing."""
    config = _config(path)[1] if path else ""
    used = _used_wrapper(archive, config, on_policy=checkpoint.critic is None)
    if used is False:
        return checkpoint
    found = {file: read_statistics(file) for file in _sidecars(path)} if path else {}
    if path and (file := _paired(found, checkpoint, archive, path)):
        return normalised(checkpoint, found[file], str(file.relative_to(path.parent)))

    seen, raw = archive.observations("_last_obs"), archive.observations("_last_original_obs")
    if re.search(r"norm_obs\W+False", _setting(config, "normalize"), re.IGNORECASE) or (
        seen is not None and np.array_equal(seen, raw)  # type: ignore[arg-type]
    ):  # only the rewards were scaled, by an amount that is lost
        note = "The critic is left out: VecNormalize scaled its rewards, and the scale is missing."
        return replace(checkpoint, critic=None, notes=(note,) if checkpoint.critic else ())
    if used:
        cause = "its statistics (vecnormalize.pkl) are not beside it"
        if found:
            cause = f"{next(iter(found)).name} cannot be matched to the step at which it was saved"
        missing = f"{path or 'The model'} was trained under VecNormalize, but {cause}."
        unknowns = replace(checkpoint.unknowns, missing=missing)
        fact = assumed(NORMALISER, "missing", "the file shows that VecNormalize was used")
    elif seen is not None and raw is not None and _consecutive(seen, raw):
        return checkpoint
    else:
        choices = {**checkpoint.unknowns.choices, NORMALISER: ("none", "dataset")}
        unknowns = replace(checkpoint.unknowns, choices=choices, last_input=seen)
        fact = assumed(NORMALISER, "none", "assumed: no vecnormalize.pkl belongs to the file")
    return replace(checkpoint, unknowns=unknowns).stating(fact)


def _used_wrapper(archive: Archive, config: str, *, on_policy: bool) -> bool | None:
    """Whether training ran under VecNormalize, or None where the zip does not show it."""
    seen, raw = archive.observations("_last_obs"), archive.observations("_last_original_obs")
    if on_policy or raw is None:  # on-policy algorithms keep the raw observation for no other use
        return raw is not None
    if config:
        return _setting(config, "normalize").lower() not in ("", "false")
    if seen is None:
        return None
    # Without the wrapper, the two are consecutive raw observations. With it, they are one
    # observation, before and after being normalised and cast to float32.
    if seen.dtype != raw.dtype or np.array_equal(seen, raw):
        return True
    low, high = (
        np.concatenate([box[side].ravel() for box in archive.boxes().values()])
        for side in ("low", "high")
    )
    raw_inside, seen_inside = (((low <= x) & (x <= high)).all() for x in (raw, seen))
    if raw_inside and not seen_inside:
        return True
    return False if seen.dtype == np.float64 else None


def _consecutive(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether most columns differ as little as they do between one step and the next."""
    return bool((np.abs(a - b) <= _ONE_STEP_APART * (np.abs(a) + np.abs(b))).mean() > 0.5)


def _sidecars(path: Path) -> list[Path]:
    files = (file for folder in _folders(path) for file in sorted(folder.glob("*.pkl")))
    return [file for file in files if file.is_file() and _is_wrapper(file)]


def _is_wrapper(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"VecNormalize" in stream.read(256)


def _paired(
    found: Mapping[Path, Mapping[str, Any]], checkpoint: Checkpoint, archive: Archive, path: Path
) -> Path | None:
    """The one file that reproduces the policy's last input, or else was saved at its step."""
    seen, steps = archive.observations("_last_obs"), archive.data["num_timesteps"]
    fitting = [file for file in found if _same_shape(found[file], archive)]

    def reproduces(file: Path) -> bool:
        normalizer = normalizer_from(found[file], checkpoint.layout)
        last = archive.flat(found[file].get("old_obs"))
        if seen is None or last is None or last.shape != seen.shape:
            return False
        return np.allclose(normalizer(last) if normalizer else last, seen, atol=1e-5)

    def same_name(file: Path) -> bool:
        return re.sub(r"_?vec_?normalize", "", file.stem).strip("_") == path.stem

    def same_step(file: Path) -> bool:
        count = attributes(found[file]["ret_rms"])["count"]
        return abs(count - steps) <= _SAME_STEP * steps + 2 * archive.data["n_envs"]

    if exact := list(filter(reproduces, fitting)):
        return exact[0]
    for test in (same_name, same_step):
        if len(matches := list(filter(test, fitting))) == 1:
            return matches[0]
    return None


def _same_shape(wrapper: Mapping[str, Any], archive: Archive) -> bool:
    space = attributes(wrapper["observation_space"])
    parts = space.get("spaces", {WHOLE: space})
    shapes = {key: np.shape(attributes(part).get("low", ())) for key, part in parts.items()}
    return shapes == {key: box["low"].shape for key, box in archive.boxes().items()}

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
from advisor_rl.settings import AgentSettings

_ENV_ID = re.compile(r"[A-Za-z]\w*-v\d+$")
_SAME_STEP = 0.01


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
    text = _config(path)[1] if path else ""
    config = text and (_setting(text, "normalize") or "false")
    used = _used_wrapper(archive, config, on_policy=checkpoint.critic is None)
    if used is False:
        return checkpoint
    found = _sidecars(path, archive) if path else {}
    if path and (file := _paired(found, checkpoint, archive, path, by_step=bool(used))):
        return normalised(checkpoint, found[file], str(file.relative_to(path.parent)))

    seen, raw = archive.observations("_last_obs"), archive.observations("_last_original_obs")
    unchanged = seen is not None and raw is not None and np.array_equal(seen, raw)
    if (used or unchanged) and checkpoint.critic:
        note = "The critic is left out: the scale of its rewards went missing with VecNormalize."
        checkpoint = replace(checkpoint, critic=None, settings=AgentSettings(), notes=(note,))
    if unchanged or re.search(r"norm_obs\W+false", config, re.IGNORECASE):
        return checkpoint

    pair = None if used or seen is None or raw is None else np.stack([raw, seen])
    unknowns = replace(checkpoint.unknowns, last_inputs=pair)
    if not used and not found:
        unknowns = replace(unknowns, choices={**unknowns.choices, NORMALISER: ("none", "dataset")})
        fact = assumed(NORMALISER, "none", "assumed: no vecnormalize.pkl is beside the file")
        return replace(checkpoint, unknowns=unknowns).stating(fact)
    cause = "its statistics (vecnormalize.pkl) are not beside it"
    if found:
        cause = f"the statistics in {next(iter(found)).name} cannot be matched to its step"
    was = f"{'was' if used else 'may have been'} trained under VecNormalize"
    unknowns = replace(unknowns, missing=f"{path or 'The model'} {was}, but {cause}.")
    return replace(checkpoint, unknowns=unknowns).stating(
        assumed(NORMALISER, "missing", f"it {was}")
    )


def _used_wrapper(archive: Archive, config: str, *, on_policy: bool) -> bool | None:
    """Whether training ran under VecNormalize, or None where the zip does not show it."""
    seen, raw = archive.observations("_last_obs"), archive.observations("_last_original_obs")
    if on_policy or raw is None:  # on-policy algorithms keep the raw observation for no other use
        return raw is not None
    # Without the wrapper, the two are consecutive raw observations. With it, they are one
    # observation, before and after being normalised and (in later versions) cast to float32.
    if seen is not None:
        dtypes, boxes = archive.dtypes("_last_obs"), archive.boxes().values()
        low, high = (np.concatenate([box[k] for box in boxes], axis=None) for k in ("low", "high"))
        raw_inside, seen_inside = (((low <= x) & (x <= high)).all() for x in (raw, seen))
        if dtypes != archive.dtypes("_last_original_obs") or (raw_inside and not seen_inside):
            return True
        doubles = set(dtypes) == {np.dtype(float)}
        if doubles and archive.normalizes_to_float32 and not np.array_equal(seen, raw):
            return False
    return config.lower() != "false" if config else None


def _sidecars(path: Path, archive: Archive) -> dict[Path, Mapping[str, Any]]:
    """Every VecNormalize near the zip that is for observations of its shape."""
    files = (file for folder in _folders(path) for file in sorted(folder.glob("*.pkl")))
    found = {file: read_statistics(file) for file in files if file.is_file() and _is_wrapper(file)}
    return {file: wrapper for file, wrapper in found.items() if _same_shape(wrapper, archive)}


def _is_wrapper(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"VecNormalize" in stream.read(256)


def _paired(
    found: Mapping[Path, Mapping[str, Any]],
    checkpoint: Checkpoint,
    archive: Archive,
    path: Path,
    *,
    by_step: bool,
) -> Path | None:
    """The one file that reproduces the policy's last input, or else was saved at its step."""
    seen, steps = archive.observations("_last_obs"), archive.data["num_timesteps"]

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

    if exact := list(filter(reproduces, found)):
        return exact[0]
    for test in (same_name, same_step) if by_step else (same_name,):
        if len(matches := list(filter(test, found))) == 1:
            return matches[0]
    return None


def _same_shape(wrapper: Mapping[str, Any], archive: Archive) -> bool:
    space = attributes(wrapper["observation_space"])
    parts = space.get("spaces", {WHOLE: space})
    shapes = {key: np.shape(attributes(part).get("low", ())) for key, part in parts.items()}
    return shapes == {key: box["low"].shape for key, box in archive.boxes().items()}

"""J(π_D)'s sample: which logged episodes count, and how many steps of each."""

from dataclasses import dataclass, replace

import numpy as np

from advisor.comparability.continuity import holds_states, spread
from advisor.comparability.findings import GIVE_RETURN, Finding
from advisor_rl.data.dataset import Dataset

_NEARLY = 0.95
"""An episode with this share of the time limit ran to it, but for a row that a writer dropped."""


@dataclass(frozen=True, eq=False)
class Scored:
    """The episodes that count. Every array has one entry for each of them."""

    episodes: np.ndarray
    lengths: np.ndarray
    """The steps that count."""
    returns: np.ndarray
    stopped: np.ndarray
    """The last step that counts is a terminal."""
    findings: tuple[Finding, ...]

    def rows(self, dataset: Dataset, most: int) -> list[slice]:
        """The rows that count, for up to `most` evenly spaced episodes."""
        picks = spread(len(self.episodes), most)
        starts = dataset.offsets[self.episodes[picks]]
        return list(map(slice, starts, starts + self.lengths[picks], strict=True))


def steps_to_terminal(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's length up to its first terminal, and whether it has one."""
    flags = np.append(np.flatnonzero(dataset.terminals), dataset.steps)
    firsts = flags[np.searchsorted(flags, dataset.offsets[:-1])]
    stopped = firsts < dataset.offsets[1:]
    return np.where(stopped, firsts + 1 - dataset.offsets[:-1], dataset.lengths), stopped


def with_terminals(dataset: Dataset, terminals: np.ndarray) -> Dataset:
    """The dataset with other terminals. An episode that gains one is thereby complete."""
    gained = np.logical_or.reduceat(terminals & ~dataset.terminals, dataset.offsets[:-1])
    return replace(dataset, terminals=terminals, complete=dataset.complete | gained)


def looks_timed(dataset: Dataset) -> bool:
    """Whether the terminals look like a time limit: the same round length ends every episode."""
    lengths, stopped = steps_to_terminal(dataset)
    return bool(
        stopped.any() and lengths.max() % 10 == 0 and lengths[stopped].min() == lengths.max()
    )


def score(dataset: Dataset, horizon: int | None, *, random_starts: bool = False) -> Scored:
    """Sum each whole episode up to its first terminal or the horizon, whichever comes first.

    `random_starts` says that the environment never begins two episodes alike.
    """
    natural, stopped = steps_to_terminal(dataset)
    lengths = np.minimum(natural, horizon or natural.max())
    stopped &= natural == lengths
    returns = dataset.episode_returns(lengths)
    counted = _whole(dataset, lengths, stopped, horizon)
    if not counted.any():
        message = f"{dataset.name} holds no complete episode."
        fix = f"Pass --horizon {lengths.max()} to compare the steps that it has, or {GIVE_RETURN}."
        raise Finding("partial", message, fix).refusal()
    findings = [
        *_cuts(dataset, natural, lengths, returns, counted),
        *_partials(dataset, lengths, returns, counted),
    ]
    episodes = np.flatnonzero(counted)
    kept, repeats = _distinct(dataset, episodes, returns[episodes], random_starts)
    return Scored(kept, lengths[kept], returns[kept], stopped[kept], (*findings, *repeats))


def open_ends(dataset: Dataset, scored: Scored, horizon: int) -> list[Finding]:
    """Episodes that count although they stop, with no terminal, before a rollout would."""
    short = ~scored.stopped & (scored.lengths < horizon)
    if not short.any():
        return []
    lengths = scored.lengths[short]
    least, most = int(lengths.min()), int(lengths.max())
    message = (
        f"{short.sum():,} episode(s) of {dataset.name} stop after "
        f"{f'{least:,}' if least == most else f'{least:,} to {most:,}'} steps, where the "
        f"environment goes on to {horizon:,}."
    )
    fix = f"Pass --horizon {least} to compare both sides over the same steps, or {GIVE_RETURN}."
    if 2 * scored.lengths.sum() <= horizon * len(short) and short.all() and least == most:
        return [Finding.unbounded("horizon", message, fix)]
    # The missing steps are taken to pay between nothing, the mean so far and the last reward.
    last = _rewards(dataset)[dataset.offsets[scored.episodes[short]] + lengths - 1]
    rates = np.stack([scored.returns[short] / lengths, last, np.zeros(len(last))])
    missing = (horizon - lengths) / len(short)
    shifts = missing @ rates.min(axis=0), missing @ rates.max(axis=0)
    return [Finding.shifting("horizon", message, fix, *shifts)]


def _whole(
    dataset: Dataset, lengths: np.ndarray, stopped: np.ndarray, horizon: int | None
) -> np.ndarray:
    if horizon is None:
        return dataset.complete
    # A terminal is not enough: the episode may lack its beginning or its last reward.
    full = (stopped & dataset.complete) | (lengths >= horizon)
    whole = full | dataset.complete
    if not whole.any():
        return lengths >= _NEARLY * horizon
    # Beside episodes that reach the horizon, a short one with no sign of an end was interrupted.
    # That holds only while they are few: otherwise some rule ends them, and they all count.
    short = whole & ~full & (lengths < _NEARLY * horizon)
    if dataset.successes is not None:
        short &= ~dataset.successes
    trailing = short[-1] and not short[:-1].any() and full.any()
    if trailing or (dataset.terminals.any() and lengths.max() == horizon):
        whole &= ~short
    return whole


def _cuts(
    dataset: Dataset,
    natural: np.ndarray,
    lengths: np.ndarray,
    returns: np.ndarray,
    counted: np.ndarray,
) -> list[Finding]:
    rules = {
        "horizon": (lengths < natural, f"the horizon of {lengths.max():,} steps"),
        "stopping": ((natural < dataset.lengths) & (natural == lengths), "their first terminal"),
    }
    return [
        Finding(
            kind,
            f"{cut.sum():,} episode(s) of {dataset.name} go on past {end} and are scored up to it, "
            f"like a rollout: the mean return is {returns[counted].mean():.5g}, not "
            f"{dataset.episode_returns()[counted].mean():.5g}.",
        )
        for kind, (cut, end) in rules.items()
        if cut.any()
    ]


def _partials(
    dataset: Dataset, lengths: np.ndarray, returns: np.ndarray, counted: np.ndarray
) -> list[Finding]:
    partial = np.flatnonzero(~counted)
    if not len(partial):
        return []
    message = (
        f"{len(partial):,} partial episode(s) of {dataset.name} are left out of its return; their "
        f"{lengths[partial].sum():,} steps are kept for training."
    )
    # Whoever stops the recording on success leaves out the best episodes, not random ones.
    rewards = _rewards(dataset)
    lasts = dataset.offsets[partial] + lengths[partial] - 1
    won = (rewards[lasts] == rewards.max()) & (rewards[lasts] > rewards[lasts - 1])
    won &= (lengths[partial] > 1) & (lasts < dataset.steps - 1) & ~dataset.terminals[lasts]
    if not won.any():
        return [Finding("partial", message)]
    message += f" But {won.sum():,} of them end on the highest reward, as if on success."
    ended = returns[partial[won]]
    held = ended + (lengths.max() - lengths[partial[won]]) * rewards.max()
    mean = returns[counted].mean()
    shifts = (np.append(returns[counted], extra).mean() - mean for extra in (ended, held))
    fix = f"Mark those ends as terminals, or {GIVE_RETURN}."
    return [Finding.shifting("partial", message, fix, *shifts)]


def _distinct(
    dataset: Dataset, episodes: np.ndarray, returns: np.ndarray, random_starts: bool
) -> tuple[np.ndarray, list[Finding]]:
    """Copies add no evidence. They are dropped where that leaves the file's own mean as it is."""
    firsts, lasts = dataset.offsets[episodes], dataset.offsets[episodes + 1] - 1
    starts = _fingerprint(dataset.observations[firsts])
    ends = _fingerprint(dataset.observations[lasts]) + _fingerprint(dataset.actions[lasts])
    prints = _fingerprint(np.column_stack([starts, ends, returns, lasts - firsts]))
    _, distinct, copies = np.unique(prints, return_index=True, return_counts=True)
    if len(distinct) == len(episodes) or not holds_states(dataset):
        return episodes, []
    message = (
        f"The {len(episodes):,} episodes of {dataset.name} are only {len(distinct):,} distinct"
    )
    # With few start states, equal episodes arise by chance and are a fair sample.
    if not np.ptp(copies) and (random_starts or len(np.unique(starts)) == len(distinct) > 2):
        return episodes[np.sort(distinct)], [Finding("repeats", f"{message}; each counts once.")]
    return episodes, [Finding("repeats", f"{message}; every copy counts, as in training.")]


def _fingerprint(rows: np.ndarray) -> np.ndarray:
    """One number for each row, equal for equal rows and almost surely for no others."""
    columns = spread(rows.shape[1], 64)
    values = np.nan_to_num(rows[:, columns].astype(float), posinf=0, neginf=0)
    return (values * np.sqrt(np.pi + columns)).sum(axis=1)


def _rewards(dataset: Dataset) -> np.ndarray:
    assert dataset.rewards is not None
    return dataset.rewards

"""False verdicts, power and episode counts of the decision rule, by simulation.

    python benchmarks/verdicts.py [--real FOLDER] [--repeats N] [--table rule|conclusive]

Returns are in units of the score range, and the margin is 0.05. FOLDER holds the public
checkpoints; without it their two rows are left out.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import ndtri

import advisor
from advisor_evaluation import MarginRule, Regime, ScoreRange, compare, compare_sequentially

MARGIN = 0.05
RULE = MarginRule(MARGIN, ScoreRange(0, 1, "normalised", known=True))
WELCH = MarginRule(MARGIN, RULE.score_range, test="welch")
FIXED_SIZES = (5, 10, 20, 50, 100)
DATASET_SIZES = (1, 2, 5, 25)
# The two nulls' boundaries, where a false verdict is likeliest, and the verdict that is false.
BOUNDARIES = ((MARGIN, Regime.SUPERIOR), (-MARGIN, Regime.INFERIOR))
# Environment, D4RL's random and expert scores, and the episodes to resample from.
ZOO = {"Walker2d": (1.6, 4592.3, 300), "Hopper": (-20.3, 3234.3, 1000)}


def normal(mean, sd, size=1000):
    """Evenly spaced quantiles, so that the mean is exact."""
    return mean + sd * ndtri((np.arange(size) + 0.5) / size)


def successes(rate):
    return (np.arange(1000) < round(1000 * rate)).astype(float)


def populations(real):
    """Pools of returns. Episodes are drawn with replacement, so a pool's mean is the truth."""
    pools = {
        "normal, mean 0.6, sd 0.1": normal(0.6, 0.1),
        "0.9, falls to 0.1 in 10%": np.r_[normal(0.9, 0.03, 900), normal(0.1, 0.03, 100)],
        "0.25, jackpots of 1 in 10%": np.r_[normal(0.25, 0.03, 900), normal(1, 0.03, 100)],
        "success 0.95": successes(0.95),
        "success 0.6": successes(0.6),
        "success 0.82 (the worst rate)": successes(0.821),
    }
    for name, (low, high, episodes) in ZOO.items() if real else ():
        checkpoint = real / "zoo" / f"sac-{name}-v3" / f"{name}-v3.zip"
        returns = advisor.rollout_returns(checkpoint, env=f"{name}-v4", episodes=episodes, seed=0)
        pools[f"RL Zoo SAC, {name}"] = (returns - low) / (high - low)
        if name == "Hopper":  # its rare long runs are the hardest case at the very top of the range
            pools["the same, own worst to best"] = (returns - returns.min()) / np.ptp(returns)
    return pools


def dataset_with_mean(mean):
    """1,000 episodes, spread as widely as fits in the score range (up to sd 0.12)."""
    return normal(mean, np.clip(min(mean, 1 - mean) / 3.3, 0, 0.12))


def sequential(pool, dataset, rng):
    return compare_sequentially(lambda n: rng.choice(pool, n), dataset, RULE)


def rule_row(pool, repeats, rng):
    false = {"sequential": [], RULE: [], WELCH: []}
    for gap, wrong in BOUNDARIES:
        dataset = dataset_with_mean(pool.mean() - gap)
        verdicts = [sequential(pool, dataset, rng) for _ in range(repeats)]
        false["sequential"].append(np.mean([v.regime is wrong for v in verdicts]))
        for rule, count in ((RULE, repeats), (WELCH, repeats // 4)):
            for size in FIXED_SIZES:
                samples = rng.choice(pool, (count, size))
                regimes = [compare(sample, dataset, rule).regime for sample in samples]
                false[rule].append(regimes.count(wrong) / count)
    row = [f"{max(rates):.1%}" for rates in false.values()]
    for gap in (0.15, 0.30):
        dataset = dataset_with_mean(pool.mean() - gap)
        verdicts = [sequential(pool, dataset, rng) for _ in range(repeats)]
        power = np.mean([v.regime is Regime.SUPERIOR for v in verdicts])
        row.append(f"{power:.0%}, {np.mean([v.policy.episodes for v in verdicts]):.0f}")
    return row


def conclusive_row(pool, repeats, rng):
    """The pool is the population behind the dataset. An exact policy adds no width to hide in."""

    def conclusive(gap, size):
        datasets = rng.choice(pool, (repeats, size))
        verdicts = (compare(pool.mean() + gap, each, RULE, exact_policy=True) for each in datasets)
        return [v.regime for v in verdicts if v.conclusive]

    row = []
    for size in DATASET_SIZES:
        # At a boundary the outer regime is false, and a hair further out Comparable is.
        wrong = [(conclusive(gap, size), regime) for gap, regime in BOUNDARIES]
        counts = [found.count(r) for found, outer in wrong for r in (outer, Regime.COMPARABLE)]
        gap, right = (0.3, Regime.SUPERIOR) if pool.mean() < 0.5 else (-0.3, Regime.INFERIOR)
        power = conclusive(gap, size).count(right) / repeats
        row.append(f"{max(counts) / repeats:.1%}, {power:.0%}")
    return row


TABLES = {
    "rule": (
        rule_row,
        ["Policy's returns", "False: sequential", "fixed", "Welch", "Gap 0.15", "Gap 0.30"],
    ),
    "conclusive": (conclusive_row, ["Dataset's returns", *(f"n = {n}" for n in DATASET_SIZES)]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--real", type=Path, help="the folder of public checkpoints")
    parser.add_argument("--repeats", type=int, default=4000)
    parser.add_argument("--table", choices=TABLES, help="only this table")
    options = parser.parse_args()
    pools = populations(options.real)
    for table in [options.table] if options.table else TABLES:
        row, heads = TABLES[table]
        print(f"\n| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")
        for name, pool in pools.items():
            cells = row(pool, options.repeats, np.random.default_rng(0))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

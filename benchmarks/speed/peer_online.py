"""SB3 or SBX learning online, as a script for the peer's own Python: `WORK_AS_JSON --out DIR`."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.noise import NormalActionNoise

EPISODES = 10
EVALUATE_EVERY = 5_000
LOG_EVERY = 250


def learn(out, library, algorithm, env, env_kwargs, hidden, critics, ratio, burst, warmup, steps):
    """It takes `burst` steps, and then makes their updates in one call."""
    training, testing = (make_vec_env(env, n, 0, env_kwargs=env_kwargs) for n in (1, EPISODES))
    networks, options = {"net_arch": hidden, "n_critics": critics}, {}
    if library == "sb3":
        networks["optimizer_kwargs"] = {"fused": True}
    else:
        networks["layer_norm"] = critics > 2
    if algorithm == "td3":
        zeros = np.zeros(training.action_space.shape)
        options["action_noise"] = NormalActionNoise(zeros, zeros + 0.1)
    elif ratio > 1:
        options["policy_delay"] = ratio  # one actor update a step
    module = importlib.import_module({"sb3": "stable_baselines3"}.get(library, library))
    model = getattr(module, algorithm.upper())(
        "MlpPolicy", training, learning_rate=3e-4, batch_size=256, learning_starts=warmup,
        train_freq=burst, gradient_steps=burst * ratio, policy_kwargs=networks, seed=0,
        device="cpu", **options,
    )  # fmt: skip
    model.set_logger(configure(str(out), ["csv"]))

    def evaluate():
        model.logger.record("evaluation", evaluate_policy(model, testing, EPISODES)[0])
        model.save(out / "last.zip")

    def on_step(*_):
        """Timing starts after two calls, by when SBX has compiled both of TD3's kinds."""
        step = model.num_timesteps
        timed = step - 1 - warmup - 2 * burst
        if timed >= 0 and step % LOG_EVERY == 0:
            model.dump_logs()
        if timed >= 0 and timed % burst == 0:
            print(json.dumps({"event": "update", "step": step}), file=log)
            if timed % EVALUATE_EVERY == burst:
                evaluate()
                print(json.dumps({"event": "evaluation", "step": step}), file=log)
        return True

    evaluate()
    with (out / "metrics.jsonl").open("w", buffering=1) as log:
        model.learn(steps, on_step)


if __name__ == "__main__":
    learn(Path(sys.argv[3]), **json.loads(sys.argv[1]))

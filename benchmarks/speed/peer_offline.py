"""d3rlpy learning offline, as a script for its own Python: `WORK_AS_JSON --out DIR`."""

import json
import sys
from pathlib import Path

import d3rlpy
import numpy as np

LOG_EVERY = 250
SAVE_EVERY = 5_000


def learn(out, method, data, hidden, steps):
    """`compile_graph` is left off, as d3rlpy ignores it on a CPU."""
    arrays = dict(np.load(data))
    del arrays["bounds"]  # they are ±1, so it is spared a scaler
    plain = d3rlpy.models.VectorEncoderFactory(hidden)
    normalised = d3rlpy.models.VectorEncoderFactory(hidden, use_layer_norm=True)
    both = {"actor_encoder_factory": plain, "critic_encoder_factory": normalised}
    kind, options = {
        "bc": (d3rlpy.algos.BCConfig, {"encoder_factory": plain}),
        "calql": (d3rlpy.algos.CalQLConfig, both | {"alpha_learning_rate": 0.0}),
        "rebrac": (d3rlpy.algos.ReBRACConfig, both),
    }[method]
    out.mkdir()
    with (out / "metrics.jsonl").open("w", buffering=1) as log:
        kind(batch_size=256, **options).create(device="cpu:0").fit(
            d3rlpy.dataset.MDPDataset(**arrays),
            n_steps=steps,
            n_steps_per_epoch=LOG_EVERY,
            save_interval=SAVE_EVERY // LOG_EVERY,
            logger_adapter=d3rlpy.logging.FileAdapterFactory(str(out)),
            show_progress=False,
            callback=lambda _, __, n: print(json.dumps({"event": "update", "step": n}), file=log),
        )


if __name__ == "__main__":
    learn(Path(sys.argv[3]), **json.loads(sys.argv[1]))

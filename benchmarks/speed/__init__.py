"""Speed and memory beside the peers. `python -m benchmarks.speed --help` lists the sections."""

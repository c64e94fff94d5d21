"""SAC and TD3, each written once for eager and compiled execution."""

"""The checks and the benchmark for a first GPU. `docs/first-gpu.md` is their manual."""

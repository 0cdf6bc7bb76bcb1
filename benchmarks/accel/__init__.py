"""Benchmarks of `foldwise.accel` and of the drop-ins beyond grid and randomized search."""

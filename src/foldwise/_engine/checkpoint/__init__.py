"""The checkpoint: a SQLite file of finished results, keyed by all of their inputs."""

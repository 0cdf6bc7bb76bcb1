"""What each command does, and the run directory."""

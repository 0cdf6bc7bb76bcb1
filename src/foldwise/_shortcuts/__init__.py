"""Fast paths that evaluate a group of candidates at less cost than fitting each one."""

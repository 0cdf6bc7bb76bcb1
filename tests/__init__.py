"""A regular package, so that workers import it instead of any installed package named `tests`."""

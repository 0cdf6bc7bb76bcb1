"""Converts the file flags to `ReadOptions`, without the imports that model selection needs."""

from dataclasses import asdict

from foldwise._workflows.options import FileOptions
from foldwise._workflows.parsing import make_option_error, parse_names, parse_size
from foldwise.tables import ReadOptions


def make_read_options(file: FileOptions) -> ReadOptions:
    kwargs = {name: value for name, value in asdict(file).items() if value is not None}
    lines = parse_names(file.skip)
    if not all(line.isdecimal() and int(line) for line in lines):
        raise make_option_error("--skip", ",".join(lines), "line numbers such as 1,2")
    kwargs["skip"] = [int(line) for line in lines]
    kwargs |= {name: parse_names(kwargs.get(name)) for name in ("as_text", "as_number")}
    if file.max_size is not None:
        kwargs["max_size"] = parse_size(file.max_size, "--max-size")
    return ReadOptions(**kwargs)

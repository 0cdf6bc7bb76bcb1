"""Generates docs/reference from the docstrings and the commands' help. Run by `make docs`."""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

import foldwise
from foldwise.cli._app import app

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by `make docs`. Edit the docstring or the option's help instead. -->"

INTERNAL_METHODS = {
    "decode",
    "encode",
    "fit_training",
    "get_indices",
    "get_position",
    "size",
    "quantize",
    "with_conditions",
}
TABLE_SECTIONS = {
    "Parameters",
    "Other Parameters",
    "Attributes",
    "Returns",
    "Yields",
    "Raises",
    "Warns",
}


def is_foldwise_object(obj: Any) -> bool:
    return str(getattr(obj, "__module__", "")).startswith("foldwise")


def get_public_objects(module: Any) -> dict[str, Any]:
    """Return the public functions and classes of `module` by name."""
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    objects = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    return {name: obj for name, obj in objects.items() if is_foldwise_object(obj)}


def get_result_classes() -> dict[str, type]:
    names = [name for names in foldwise._RESULT_CLASSES.values() for name in names]
    return {name: getattr(foldwise, name) for name in sorted(names)}


def get_documented_members(cls: type) -> dict[str, Any]:
    """Return the public methods and properties of `cls` that are documented in foldwise."""
    documented = {}
    for base in filter(is_foldwise_object, reversed(cls.__mro__)):
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and is_foldwise_object(function) and function.__doc__:
                documented[name] = member
    return {
        name: documented[name]
        for name in sorted(documented)
        if name[0] != "_" and name not in INTERNAL_METHODS
    }


def get_docstring(obj: Any) -> str:
    """Return the docstring of `obj`. Unlike `inspect.getdoc`, ignore inherited docstrings."""
    return inspect.cleandoc(obj.__doc__ or "")


def render_signature(name: str, obj: Any) -> str:
    """Render the signature without annotations, whose text depends on library versions."""
    signature = inspect.signature(obj)
    parameters = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    text = (
        re.sub(r"\s+", " ", f"{name}{inspect.Signature(parameters)}")
        .replace(" ,", ",")
        .replace(" ]", "]")
    )
    lines = textwrap.fill(text, 88, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{lines}\n```"


def escape_markdown(text: str) -> str:
    """Escape Markdown special characters outside code spans."""
    parts = re.split(r"(`+[^`]*`+)", text)
    parts[::2] = [re.sub(r"[<*$]", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def render_table(header: list[str], rows: list[list[str]]) -> str:
    cells = [
        [" ".join(escape_markdown(cell).split()).replace("|", r"\|") for cell in row]
        for row in rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


def render_section(title: str, body: str) -> str:
    """Render a docstring section of `name : type` entries as a table."""
    rows = []
    for head, description in re.findall(r"^(\S.*(?:\\\n.*)*)((?:\n(?: +.*)?$)*)", body, re.M):
        names, colon, type_name = head.partition(" : ")
        if not colon and title in ("Returns", "Yields"):
            names, type_name = "", head
        rows.append([re.sub(r"[^,\s]+", r"`\g<0>`", names), type_name, description])
    if len(rows) == 1 and not rows[0][0]:  # a single unnamed return value
        return f"**{title}:** " + escape_markdown(" ".join(f"{rows[0][1]}. {rows[0][2]}".split()))
    return render_table([title, "type", "meaning"], rows)


def render_docstring(obj: Any) -> Iterator[str]:
    """Yield the NumPy-style docstring of `obj` as Markdown blocks."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", get_docstring(obj), flags=re.M)
    yield escape_markdown(summary.strip())
    for title, body in zip(sections[::2], map(str.strip, sections[1::2]), strict=True):
        if title in TABLE_SECTIONS:
            yield render_section(title, body)
        else:
            yield f"**{title}**"
            yield f"```pycon\n{body}\n```" if ">>>" in body else escape_markdown(body)


def render_link(heading: str) -> str:
    anchor = heading.lower().replace(".", "").replace(" ", "-")
    return f"[`{heading.rpartition('.')[2]}`](#{anchor})"


def render_index(texts: Mapping[str, str]) -> str:
    return render_table(
        ["name", ""], [[render_link(n), text.partition("\n\n")[0]] for n, text in texts.items()]
    )


def render_page(
    title: str, objects: Mapping[str, Any], *, show_signatures: bool = True
) -> Iterator[str]:
    """Yield a section per object. Shared docstrings and members link to their first occurrence."""
    yield f"# {title}"
    yield render_index({name: get_docstring(obj) for name, obj in objects.items()})
    first_occurrence: dict[Any, str] = {}
    for name, obj in objects.items():
        yield f"## `{name}`"
        if show_signatures:
            yield render_signature(name, obj)
        first_name = first_occurrence.setdefault(get_docstring(obj), name)
        yield from (
            render_docstring(obj) if first_name == name else [f"As {render_link(first_name)}."]
        )
        class_members = get_documented_members(obj) if inspect.isclass(obj) else {}
        if shared := [
            render_link(first_occurrence[member])
            for member in class_members.values()
            if member in first_occurrence
        ]:
            yield f"It also has {', '.join(shared)}."
        for member_name, member in class_members.items():
            if member not in first_occurrence:
                first_occurrence[member] = f"{name}.{member_name}"
                yield f"### `{name}.{member_name}`"
                if not isinstance(member, property):
                    yield render_signature(member_name, member)
                yield from render_docstring(member)


def render_option_row(param: Any) -> list[str]:
    names = [*param.opts, *param.secondary_opts] if param.param_type_name == "option" else []
    return [f"`{' '.join(filter(None, [', '.join(names), param.metavar]))}`", param.help or ""]


def render_commands_page() -> Iterator[str]:
    """Yield a section per command. Shared option groups link to their first occurrence."""
    commands = {f"foldwise {n}": c for n, c in typer.main.get_command(app).commands.items()}
    yield "# Commands and their options"
    yield render_index({name: command.help for name, command in commands.items()})
    first_occurrence: dict[str, str] = {}
    for name, command in commands.items():
        yield f"## `{name}`"
        yield escape_markdown(inspect.cleandoc(command.help))
        panels = defaultdict(list)
        for param in command.params:
            panels[param.rich_help_panel or "General"].append(render_option_row(param))
        for panel, rows in panels.items():
            text = render_table([panel, ""], rows)
            first_name = first_occurrence.setdefault(text, name) if len(rows) > 1 else name
            yield text if first_name == name else f"**{panel}:** as for {render_link(first_name)}."


def render_pages() -> dict[str, str]:
    """Return the text of each page by file name."""
    parts = {
        "foldwise": render_page("`foldwise`", get_public_objects(foldwise)),
        "results": render_page("Results", get_result_classes(), show_signatures=False),
        "plot": render_page("`foldwise.plot`", get_public_objects(foldwise.plot)),
        "datasets": render_page("`foldwise.datasets`", get_public_objects(foldwise.datasets)),
        "errors": render_page(
            "`foldwise.errors`", get_public_objects(foldwise.errors), show_signatures=False
        ),
        "commands": render_commands_page(),
    }
    return {f"{name}.md": "\n\n".join([NOTICE, *text]) + "\n" for name, text in parts.items()}


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for file_name, content in render_pages().items():
        (OUTPUT_DIRECTORY / file_name).write_text(content, encoding="utf-8")

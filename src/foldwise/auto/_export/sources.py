"""Collects the imports and the `_standalone` definitions that an exported script needs."""

import ast
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import resources
from typing import NamedTuple

from foldwise.auto import _standalone

_LINE_WIDTH = 99


class ImportSpec(NamedTuple):
    """`module` is empty for a plain import. `name` includes any "as"."""

    module: str
    name: str


@dataclass
class SourceIndex:
    """Maps each name to the import or the top-level statements that define it."""

    imports: dict[str, ImportSpec] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add_source(self, source: str) -> None:
        lines, start = source.split("\n"), 0
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", "")
                for alias in [] if module.startswith(_standalone.__name__) else node.names:
                    spec = ImportSpec(module, ast.unparse(alias))
                    self.imports[alias.asname or alias.name] = spec
            elif name := _get_defined_name(node):  # with the comments and decorators above it
                self.sources[name].append("\n".join(lines[start : node.end_lineno]).strip("\n"))
            start = node.end_lineno or 0

    def resolve_dependencies(self, code: str) -> tuple[str, list[str]]:
        """Return the import block and the definitions that `code` needs, in dependency order."""
        seen: set[str] = set()

        def collect_definitions(source: str) -> Iterator[str]:
            for name in _find_global_names(source):
                if name not in seen:
                    seen.add(name)
                    if definition := "\n".join(self.sources.get(name, ())):
                        yield from collect_definitions(definition)
                        yield definition

        definitions = list(collect_definitions(code))
        imports = _format_imports(self.imports[name] for name in seen & self.imports.keys())
        return imports, definitions


def index_standalone_sources() -> SourceIndex:
    index = SourceIndex()
    for file in resources.files(_standalone).iterdir():
        if file.name.endswith(".py"):
            index.add_source(file.read_text(encoding="utf-8"))
    return index


def _get_defined_name(node: ast.stmt) -> str | None:
    match node:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name
        case ast.AugAssign(target=ast.Name(id=name)) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def _find_global_names(source: str) -> list[str]:
    tables, names = [symtable.symtable(source, "script", "exec")], []
    for table in tables:
        tables += table.get_children()
        names += [symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()]
    return names


def _format_imports(imports: Iterable[ImportSpec]) -> str:
    """Format the standard library imports, followed by the third-party ones."""
    by_module, blocks = defaultdict(list), ([], [])  # type: ignore[var-annotated]
    for module, name in sorted(imports, key=lambda spec: (bool(spec.module), spec)):
        by_module[module, "" if module else name].append(name)
    for (module, plain_name), names in by_module.items():
        line = f"from {module} import {', '.join(names)}" if module else f"import {plain_name}"
        if len(line) > _LINE_WIDTH:
            items = "".join(f"    {name},\n" for name in names)
            line = f"from {module} import (\n{items})"
        package = (module or plain_name).replace(".", " ").split()[0]
        blocks[package not in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(block) for block in blocks if block)

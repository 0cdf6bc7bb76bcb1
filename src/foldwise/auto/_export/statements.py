"""Splits the nested expression of a model into assignment statements."""

import ast
import re
from collections import Counter

from foldwise.auto._export.formatting import format_statement

_MAX_INLINE_LENGTH = 60
# A pipeline has one such step, and an ensemble clones its pipelines, so they may share it. Any
# other part could occur twice in one pipeline, where each must be fitted by itself.
_SHARED_STEP = "columns"


def to_statements(expression: str) -> str:
    """Return the body of a function that returns the value of `expression`."""
    extractor = _VariableExtractor()
    result = ast.unparse(extractor.visit(ast.parse(expression, mode="eval")))
    return "\n".join([*extractor.statements, format_statement("return ", result, depth=1)])


class _VariableExtractor(ast.NodeTransformer):
    def __init__(self) -> None:
        self.statements: list[str] = []
        self._counts: Counter[str] = Counter()
        self._shared: dict[str, ast.Name] = {}

    def visit_Tuple(self, node: ast.Tuple) -> ast.expr:
        match node.elts:
            case [ast.Constant(value=str(name)), ast.Call() as step, *_]:
                code = ast.unparse(step)
                if len(code) <= _MAX_INLINE_LENGTH:
                    return node
                if name != _SHARED_STEP:
                    node.elts[1] = self._extract_variable(name, step)
                    return node
                if code not in self._shared:
                    self._shared[code] = self._extract_variable(name, step)
                node.elts[1] = self._shared[code]
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if ast.unparse(node.func) != "EnsembleMember":
            self.generic_visit(node)
            return node
        member = self._extract_variable("member", node)
        self.statements.append("")
        return member

    def _extract_variable(self, label: str, node: ast.Call) -> ast.Name:
        code, stem = ast.unparse(self.generic_visit(node)), re.sub("[^a-z]", "", label) or "step"
        self._counts[stem] += 1
        name = f"{stem}_{self._counts[stem]}"
        self.statements.append(format_statement(f"{name} = ", code, depth=1))
        return ast.Name(name)

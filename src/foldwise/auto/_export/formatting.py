"""Wraps a one-line expression to the line width, as a code formatter does."""

import ast
from collections.abc import Iterator

_LINE_WIDTH = 99
_INDENT = " " * 4
_BRACKETS = {ast.List: "[]", ast.Tuple: "()", ast.Dict: "{}", ast.Call: "()"}

PrefixedNode = tuple[str, ast.expr]  # a prefix, such as "keyword=", and a value


def format_statement(start: str, expression: str, depth: int = 0) -> str:
    """Format `start`, such as "return ", followed by `expression`."""
    node = ast.parse(expression, mode="eval").body
    return "\n".join(_format_lines(_INDENT * depth, start, node, ""))


def _format_lines(indent: str, start: str, node: ast.expr, end: str) -> Iterator[str]:
    line, inner_indent = f"{indent}{start}{_unparse(node)}{end}", indent + _INDENT
    if len(line) <= _LINE_WIDTH:
        yield line
    elif type(node) in _BRACKETS:
        opening, closing = _get_brackets(node)
        yield f"{indent}{start}{opening}"
        yield from _format_items(inner_indent, node)
        yield f"{indent}{closing}{end}"
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield f"{indent}{start}("
        for chunk in _split_literal(node.value, _LINE_WIDTH - len(inner_indent)):
            yield inner_indent + chunk
        yield f"{indent}){end}"
    else:
        yield line


def _format_items(indent: str, node: ast.expr) -> Iterator[str]:
    """Yield one item per line, except that scalars in a list share lines."""
    line = ""
    for start, item in _get_items(node):
        text = f"{_unparse(item)},"
        can_share_line = isinstance(node, ast.List) and type(item) not in _BRACKETS
        if can_share_line and line and len(line) + len(text) < _LINE_WIDTH:
            line += f" {text}"
            continue
        if line:
            yield line
        line = indent + text if can_share_line and len(indent + text) <= _LINE_WIDTH else ""
        if not line:
            yield from _format_lines(indent, start, item, ",")
    if line:
        yield line


def _unparse(node: ast.expr) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return _quote_string(node.value)
    if type(node) not in _BRACKETS:
        return ast.unparse(node)
    (opening, closing), items = _get_brackets(node), _get_items(node)
    comma = "," if isinstance(node, ast.Tuple) and len(items) == 1 else ""
    return f"{opening}{', '.join(start + _unparse(item) for start, item in items)}{comma}{closing}"


def _get_brackets(node: ast.expr) -> tuple[str, str]:
    opening, closing = _BRACKETS[type(node)][0], _BRACKETS[type(node)][1]
    return (ast.unparse(node.func) if isinstance(node, ast.Call) else "") + opening, closing


def _get_items(node: ast.expr) -> list[PrefixedNode]:
    if isinstance(node, ast.Call):
        keywords = [(f"{item.arg}=" if item.arg else "**", item.value) for item in node.keywords]
        return [("", argument) for argument in node.args] + keywords
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return [(f"{_unparse(key)}: " if key else "**", value) for key, value in pairs]
    assert isinstance(node, ast.List | ast.Tuple)
    return [("", item) for item in node.elts]


def _quote_string(text: str) -> str:
    literal = repr(text)
    return literal if '"' in text else f'"{literal[1:-1]}"'


def _split_literal(text: str, width: int) -> Iterator[str]:
    """Yield string literals of at most `width` characters that concatenate to `text`."""
    chunk = ""
    for character in text:
        if chunk and len(_quote_string(chunk + character)) > width:
            yield _quote_string(chunk)
            chunk = ""
        chunk += character
    yield _quote_string(chunk)

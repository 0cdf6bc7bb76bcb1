"""Exports a fitted model as a script that rebuilds it without foldwise."""

import sys
import textwrap
from collections.abc import Iterable
from importlib import resources
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from foldwise.auto import _export, _standalone
from foldwise.auto._export.formatting import format_statement
from foldwise.auto._export.sources import SourceIndex, index_standalone_sources
from foldwise.auto._export.statements import to_statements
from foldwise.auto._fitted_model import FittedModel
from foldwise.auto._persistence.versions import get_library_versions
from foldwise.auto._standalone.columns import parse_labels
from foldwise.catalogue._export import EstimatorSource, to_python
from foldwise.errors import InputError
from foldwise.tables import Column, ReadOptions, _durations, _missing
from foldwise.tables._time_order import split_order_name

_IMPORTS = ("from argparse import ArgumentParser", "from functools import partial")
_UNPINNED = ("foldwise", "python", "skops")
_EXPORT_HINT = (
    "Define your classes and functions at the top level of an importable module and fit again, "
    "remove that estimator from include, or store the model with joblib.dump or pickle."
)
_THRESHOLD_NOTE = """\
It predicts the most probable class, without the saved model's decision threshold, so it can miss
most of a rare class. ensemble.py, from export(ensemble=True), applies the threshold.

"""
_DOCSTRING = '''"""Rebuilds the {what} that foldwise chose, with the same parameters and seeds.

    python {what}.py TRAIN.csv NEW.csv [--out predictions.csv]

fits it to the first file and predicts the second. From Python, with DataFrames:

    model = fit(train)
    predictions = predict(model, new)

{threshold_note}{versions}
"""'''


def export_script(
    model: FittedModel,
    *,
    ensemble: bool = False,
    order: str | None = None,
    group: str | None = None,
    weights: str | None = None,
) -> str:
    """Return the script.

    `order`, `group` and `weights` name the columns that sorted, grouped and weighted the rows.
    """
    estimator = model.ensemble_ if ensemble else Pipeline(model.best_pipeline_.steps)
    index = index_standalone_sources()
    code, imported = _generate_source(estimator, index)
    index.add_source("\n".join([*_IMPORTS, *code.imports]))
    body = _render_body(
        model, code.expression, ensemble, order, group if ensemble else None, weights
    )
    imports, definitions = index.resolve_dependencies(body)
    omits_threshold = not ensemble and len(set(model.ensemble_.decision_weights)) > 1
    docstring = _DOCSTRING.format(
        what="ensemble" if ensemble else "pipeline",
        threshold_note=_THRESHOLD_NOTE * omits_threshold,
        versions=_format_requirements(imported),
    )
    separator = "\n" * (3 if definitions[0].startswith(("def ", "class ")) else 2)
    return f"{docstring}\n\n{imports}{separator}" + "\n\n\n".join([*definitions, body]) + "\n"


def _generate_source(estimator: Any, index: SourceIndex) -> tuple[EstimatorSource, dict[str, str]]:
    """Return the source of `estimator`, and the module of each name that it imports."""
    try:
        code = to_python(estimator)
    except TypeError as error:
        raise InputError(f"The model cannot be exported. {error}", hint=_EXPORT_HINT) from None
    imported: dict[str, Any] = {}
    for statement in code.imports:
        module, _, names = statement.removeprefix("from ").partition(" import ")
        imported |= dict.fromkeys(names.split(", "), module)
    for name, module in imported.items():
        if module == "__main__":
            message = f"The model cannot be exported, since {name} is defined in __main__."
            raise InputError(message, hint=_EXPORT_HINT)
        if name in index.sources and not module.startswith(_standalone.__name__):
            message = f"The model cannot be exported, since the script defines its own {name}."
            raise InputError(message, hint=f"Rename {module}.{name} and fit again.")
    return code, imported


def _format_requirements(imported: dict[str, str]) -> str:
    """List the library versions, and the other packages that the user's estimators come from."""
    versions = get_library_versions(imported)
    pins = [f"{name}=={version}" for name, version in versions.items() if name not in _UNPINNED]
    modules = {
        module for module in imported.values() if not module.startswith(_standalone.__name__)
    }
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    others = ", ".join(sorted(packages - {"sklearn", *versions.keys() - _UNPINNED}))
    text = f"Written for {' '.join(pins)}" + (f". It also imports {others}." if others else "")
    return textwrap.fill(text, 99, break_on_hyphens=False)


def _render_body(
    model: FittedModel,
    expression: str,
    ensemble: bool,
    order: str | None,
    group: str | None,
    weights: str | None,
) -> str:
    from jinja2 import StrictUndefined, Template

    source = resources.files(_export).joinpath("body.py.jinja").read_text(encoding="utf-8")
    schema, options = model.schema_, model.schema_.options
    columns = (
        f"({column.name!r}, {_format_partial(*_choose_parser(column, options))})"
        for column in schema.features
    )
    conventions = _get_decimal_kwargs(options) | _get_date_kwargs(options)
    return Template(source, trim_blocks=True, undefined=StrictUndefined).render(
        assign=lambda name, value: format_statement(f"{name} = ", value),
        target=repr(model.target_),
        order=order and repr(split_order_name(order, schema.file_columns)),
        group=group and repr(group),
        columns=f"[{', '.join(columns)}]",
        model=to_statements(expression),
        ranks=_format_call("compute_ranks", ["column"], conventions),
        weights=_format_call(
            "parse_numbers", ["train[args.weights]"], _get_decimal_kwargs(options)
        ),
        weights_name=weights and repr(weights),
        default_weights=_format_call(
            "parse_numbers", ["find_columns(table, [WEIGHTS])[0]"], _get_decimal_kwargs(options)
        ),
        ensemble=ensemble,
        asks_groups=ensemble and not group and "Group" in type(model.ensemble_.cv).__name__,
        is_numeric=schema.is_numeric,
        header=options.header is not False,
        **_get_target_variables(model),
    )


def _choose_parser(column: Column, options: ReadOptions) -> tuple[str, dict[str, Any]]:
    """Return the name and keywords of the `_standalone.columns` function that parses `column`."""
    missing = _get_missing_kwargs(options)
    if column.role == "date" or column.dated:
        name = "parse_dates" if column.role == "date" else "parse_date_labels"
        return name, _get_date_kwargs(options) | missing
    if column.role != "text" and (column.numeric or column.role != "category"):
        name = "parse_numeric_labels" if column.role == "category" else "parse_numbers"
        if column.role == "number" and options.get_unit(column.name) == _durations.UNIT:
            return "parse_seconds", missing
        return name, _get_decimal_kwargs(options) | missing
    keywords = _get_keep_kwargs(column.labels) | missing
    if column.vocabulary and not column.padded:
        return "parse_categories", {"categories": list(column.vocabulary)} | keywords
    if column.role == "text":
        return "parse_text", keywords
    return "parse_padded_codes" if column.padded else "parse_labels", keywords


def _get_target_variables(model: FittedModel) -> dict[str, Any]:
    """Return the template variables that parse `y` and set its dtype."""
    options = model.schema_.options
    classes = getattr(model, "classes_", None)
    labels = [] if classes is None else classes.tolist()
    name, keywords, dtype = "parse_numbers", _get_decimal_kwargs(options), "float"
    if labels and isinstance(labels[0], str):
        name, dtype = "parse_labels", "str"
        keywords = _get_keep_kwargs(_missing.MARKERS.intersection(labels))
    elif labels and isinstance(labels[0], int):
        dtype = type(labels[0]).__name__
    are_fractions = any(isinstance(label, float) and label % 1 for label in labels)
    call = _format_call(name, ["y"], keywords | _get_missing_kwargs(options))
    if dtype == "str" and parse_labels(pd.Series(labels), labels).tolist() != labels:
        call = "y.astype(object)"  # Trimming would change these labels.
    return {
        "read_target": format_statement("y = ", call, depth=1),
        "dtype": dtype,
        "fractions": are_fractions and repr(labels),
    }


def _get_decimal_kwargs(options: ReadOptions) -> dict[str, Any]:
    return {"decimal": ","} if options.decimal == "," else {}


def _get_date_kwargs(options: ReadOptions) -> dict[str, Any]:
    names = "dayfirst", "year_first", "earliest_year"
    return {name: value for name in names if (value := getattr(options, name))}


def _get_missing_kwargs(options: ReadOptions) -> dict[str, Any]:
    return {"missing": list(options.missing)} if options.missing else {}


def _get_keep_kwargs(labels: Iterable[str]) -> dict[str, Any]:
    return {"keep": sorted_labels} if (sorted_labels := sorted(labels)) else {}


def _format_partial(function: str, keywords: dict[str, Any]) -> str:
    return _format_call("partial", [function], keywords) if keywords else function


def _format_call(function: str, arguments: list[str], keywords: dict[str, Any]) -> str:
    formatted = (f"{name}={value!r}" for name, value in keywords.items())
    return f"{function}({', '.join([*arguments, *formatted])})"

"""The options of the commands, as the user typed them. Each field is one flag.

`foldwise --help` imports this module, so it has no slow imports.
"""

# ruff: noqa: RUF009  (the option factories return dataclass fields)

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

DEFAULT_FIT_TIME, DEFAULT_N_TRIALS = 60, 50


def _make_option_factory(panel: str) -> Callable[..., Any]:
    """Return a factory for fields that `--help` lists under `panel`."""

    def make_option(
        metavar: str, help_text: str, default: Any = None, flag: str = "", **limits: int
    ) -> Any:
        metadata = {"metavar": metavar, "help": help_text, "rich_help_panel": panel}
        return field(default=default, metadata={"flag": flag, **metadata, **limits})

    return make_option


_table, _scoring, _run, _file, _search, _models, _studies, _output = map(
    _make_option_factory,
    ["Table", "Scoring", "Run", "File format", "Search", "Models", "Studies", "Output"],
)


@dataclass(frozen=True)
class TableOptions:
    """Row selection and column roles."""

    target: str | None = _table("COL", "The target's name, or index from 0. Default: the last.")
    task: str | None = _table("TASK", "classification or regression. Default: inferred.")
    drop: list[str] | None = _table("COLS", "Exclude these columns.")
    categorical: list[str] | None = _table("COLS", "Treat these columns as categorical.")
    numeric: list[str] | None = _table("COLS", "Treat these columns as numeric.")
    text: list[str] | None = _table("COLS", "Treat these columns as free text.")
    sample: int | None = _table("N", "Use a random sample of N rows.")


@dataclass(frozen=True)
class FeatureOptions(TableOptions):
    prepare: list[str] | None = _table(
        "STEPS", "Preprocessing to fit in each fold, such as power, pca or target-encode."
    )


@dataclass(frozen=True)
class ScoringOptions:
    metric: str | None = _scoring(
        "NAME", "auc, f1, log_loss, rmse, r2 or any scorer. Default: accuracy or mae."
    )
    positive: str | None = _scoring("LABEL", "The positive class for f1, precision and recall.")
    cv: str | None = _scoring("FOLDS", "10x3 (the default), 5, loo or holdout:0.33.")
    group: str | None = _scoring(
        "COL",
        "Keep rows with the same value in one fold; with --order, forecast each long series.",
    )
    order: str | None = _scoring("COL", "The time column. Test rows follow the training rows.")
    new_groups: bool = _scoring(
        "", "With --order and --group, always test on unseen groups.", False, "--new-groups"
    )
    gap: int = _scoring("N", "With --order, skip N time steps before each test set.", 0)
    holdout: float | None = _scoring("FRACTION", "The fraction of rows held out for a final test.")
    seed: int = _scoring("N", "The random seed for folds, samples and models. Default: 1.", 1)


@dataclass(frozen=True)
class FitScoringOptions(ScoringOptions):
    positive: str | None = _scoring(
        "LABEL", "The positive class. Default: 1, true, or the minority class."
    )
    cv: str | None = _scoring("FOLDS", "10x3, 5, loo or holdout:0.33. Default: by table size.")
    cost: list[str] | None = _scoring(
        "COSTS", "The costs of a false negative and a false positive: miss=5,false-alarm=1."
    )
    weights: str | None = _scoring("COL", "Sample weights for the fits and scores; not a feature.")


@dataclass(frozen=True)
class OutputOptions:
    out: Path | None = _run("DIR", "The run directory. Default: under ./foldwise-runs.")
    as_json: bool = _run("", "Print the summary as one JSON object.", False, "--json")
    no_plots: bool = _run("", "Write the HTML report without plots.", False, "--no-plots")


@dataclass(frozen=True)
class ExploreOptions(OutputOptions):
    seed: int = _run("N", "The random seed for sampling a large table. Default: 1.", 1)


@dataclass(frozen=True)
class RunOptions(OutputOptions):
    jobs: int = _run("N", "The number of cores to use. Default: all.", -1)
    time: str | None = _run("TIME", "The time limit of the whole command: 90, 5m, 2h.")
    fit_timeout: str | None = _run("TIME", "The timeout per fit, or 'off'. Default: by table size.")
    memory_limit: str | None = _run("SIZE", "The memory limit per fit, such as 2GB.")
    scheduler: str | None = _run("ADDRESS", "Run on this Dask scheduler.")


@dataclass(frozen=True)
class FitRunOptions(RunOptions):
    time: str = _run(
        "TIME",
        f"The time limit of the whole command: 90, 5m, 2h. Default: {DEFAULT_FIT_TIME}.",
        str(DEFAULT_FIT_TIME),
    )
    fit_timeout: str | None = _run("TIME", "The timeout per fit. Default: half of --time.")


@dataclass(frozen=True)
class FileOptions:
    """The fields of `ReadOptions`, unparsed."""

    sheet: str | None = _file("NAME", "The worksheet's name, or index from 0.")
    encoding: str | None = _file("NAME", "The text encoding, such as cp1251.")
    sep: str | None = _file("CHAR", "The delimiter: a character, tab or space.")
    quote: str | None = _file("CHAR", "The quote character, or '' for none.")
    header: bool | None = _file("", "Whether there is a header row.", flag="--header/--no-header")
    skip: list[str] | None = _file("LINES", "Line numbers to skip, counted from 1.")
    decimal: str | None = _file("CHAR", "The decimal separator: . or ,")
    dayfirst: bool | None = _file(
        "", "Whether 03/04/2024 starts with the day.", flag="--dayfirst/--no-dayfirst"
    )
    missing: list[str] | None = _file("VALUES", "Additional missing-value markers, such as -999.")
    not_missing: list[str] | None = _file("VALUES", "Values such as NA that are not missing.")
    as_text: list[str] | None = _file("COLS", "Read these columns as strings.")
    as_number: list[str] | None = _file("COLS", "Read as numbers; invalid values become missing.")
    max_size: str | None = _file("SIZE", "The maximum uncompressed size. Default: 2GiB.")
    year_first: bool | None = _file(
        "", "Whether 24/01/31 starts with the year.", flag="--year-first/--no-year-first"
    )
    earliest_year: int | None = _file("YEAR", "The earliest year for two-digit years, like 1930.")


@dataclass(frozen=True)
class TuneOptions:
    model: list[str] | None = _search(
        "NAMES",
        "Any of logistic, ridge, knn, svc, linear-svc, bagging, forest, extra-trees, boosting, "
        "lightgbm, lda, qda, naive-bayes. Default: those that suit the table.",
    )
    param: list[str] | None = _search(
        "PARAM", "Values to search: C=0.1,1,10 or svc.C=log:1e-3..1e2 or max_depth=2..8."
    )
    search: Literal["grid", "random", "bayes"] | None = _search(
        "KIND", "grid, random or bayes. Default: grid; bayes with --trials or a continuous range."
    )
    trials: int | None = _search(
        "N", f"The number of candidates for random and bayes. Default: {DEFAULT_N_TRIALS}."
    )
    race: bool = _search("", "Stop significantly worse candidates early.", False, "--race")
    nested: bool = _search("", "Estimate by nested cross-validation. Slower.", False, "--nested")


@dataclass(frozen=True)
class FitOptions:
    model: list[str] | None = _search(
        "NAMES", "The models to search, such as lightgbm,catboost,mlp,logistic. Default: all."
    )
    exclude: list[str] | None = _search("NAMES", "Models or preprocessing steps to exclude.")
    trials: int | None = _search("N", "The maximum number of candidates.", min=1)
    strategy: str = _search(
        "NAME", "forest (the default), gp, tpe, anneal, random or evolution.", "forest"
    )
    ensemble_size: int = _search("N", "The maximum ensemble size. Default: 12.", 12, min=1)
    no_meta_learning: bool = _search(
        "", "Do not start from the meta-learned portfolio.", False, "--no-meta-learning"
    )


@dataclass(frozen=True)
class CompareOptions:
    model: list[str] | None = _models(
        "NAMES", "The models, such as logistic,forest,lightgbm. Default: a suite of 18."
    )


@dataclass(frozen=True)
class DiagnoseOptions:
    study: list[str] | None = _studies("NAMES", "Any of folds, repeats, ranking. Default: all.")
    model: list[str] | None = _studies(
        "NAMES",
        "The folds and repeats studies use the first model; the ranking study uses all, if there "
        "are three or more. Default: a linear model, and the suite of compare.",
    )


@dataclass(frozen=True)
class PredictOptions:
    out: Path | None = _output("FILE", "The CSV file to write. Default: standard output.")
    proba: bool = _output("", "Add the probability of each class.", False, "--proba")
    explain: bool = _output(
        "", "Add each column's contribution to the prediction. Needs shap.", False, "--explain"
    )
    explain_flagged: bool = _output(
        "", "Explain only the rows predicted as the positive class.", False, "--explain-flagged"
    )
    explain_class: str | None = _output(
        "LABEL", "Explain this class. Default: the positive one of two, or else the predicted one."
    )
    keep: list[str] | None = _output("COLS", "Copy these columns verbatim. Default: identifiers.")
    no_identifiers: bool = _output("", "Do not copy identifier columns.", False, "--no-identifiers")
    threshold: float | None = _output(
        "P", "Predict the positive class from this probability. Default: the model's."
    )
    interval: float | None = _output(
        "COVERAGE", "Add the bounds of a prediction interval with this coverage, such as 0.9."
    )


class Invocation(NamedTuple):
    """The start time (`time.monotonic`) and arguments of the program."""

    start_time: float
    arguments: Sequence[str]


class CommandRequest(NamedTuple):
    """The arguments shared by the commands that fit models."""

    invocation: Invocation
    data: str
    features: FeatureOptions
    scoring: ScoringOptions
    run: RunOptions
    file: FileOptions

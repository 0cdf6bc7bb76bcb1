"""The names of the files in a run directory."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

#: Contents of a run directory's files, by name.
type OutputFiles = Mapping[str, str | DataFrame]

RECORD_FILE = "run.json"  # Also identifies a run directory.
SUMMARY_FILE, REPORT_FILE = "summary.json", "report.html"
EXPLORE_JSON, EXPLORE_HTML = "explore.json", "explore.html"
RESULTS_FILE, PREDICTIONS_FILE, CODE_FILE = "results.csv", "predictions.csv", "model.py"
MODEL_FILE, LEADERBOARD_FILE = "model.foldwise", "leaderboard.csv"
IMPORTANCE_FILE = "importance.csv"
SCRIPT_FILES = ("pipeline.py", "ensemble.py")
STUDY_FILES = {study: f"{study}.csv" for study in ("folds", "repeats", "ranking")}
#: The key in `OutputFiles` of the out-of-fold scores for the ROC curve. Not written to disk.
ROC_SCORES = "roc_scores"

#: Replaced or removed by every command that fits models.
RESULT_FILES = [SUMMARY_FILE, REPORT_FILE, RESULTS_FILE, PREDICTIONS_FILE, CODE_FILE]
RESULT_FILES += STUDY_FILES.values()
#: Retained until another model replaces them.
MODEL_FILES = [MODEL_FILE, LEADERBOARD_FILE, IMPORTANCE_FILE, *SCRIPT_FILES]

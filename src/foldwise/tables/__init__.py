"""Read tabular files and convert them to the X and y of a search.

table = load_table("churn.csv", ReadOptions(dayfirst=True))
problem = make_problem(table, target="Churn")
X_new = problem.schema.inputs(problem.schema.read("next-month.csv"))
"""

from foldwise._utils.files import configure_library_directories
from foldwise.tables._datasets import Task
from foldwise.tables._options import ReadOptions
from foldwise.tables._problem import Problem, make_problem
from foldwise.tables._reader import TableWarning, load_table, read_table
from foldwise.tables._roles import Column, Role
from foldwise.tables._schema import Schema
from foldwise.tables._table import Table

# Must run before skrub is imported or a worker starts. Both follow this import.
configure_library_directories()

__all__ = [
    "Column",
    "Problem",
    "ReadOptions",
    "Role",
    "Schema",
    "Table",
    "TableWarning",
    "Task",
    "load_table",
    "make_problem",
    "read_table",
]

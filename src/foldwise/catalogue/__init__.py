"""The registry of model families and preprocessing steps, and the pipeline builder.

Example::

    for family in get_default_families(problem):
        spec = build_recipe(family, problem, seed=1)
        search = GridSearchCV(spec.estimator, spec.grid).fit(problem.X, problem.y)
        print(to_python(spec.with_params(search.best_params_)))
"""

from foldwise.catalogue._export import EstimatorSource, to_python
from foldwise.catalogue._families import FAMILIES, get_default_families, get_family
from foldwise.catalogue._family import ModelFamily
from foldwise.catalogue._pipelines import build_pipeline
from foldwise.catalogue._preprocessing import PREPROCESSING, PreprocessingStep
from foldwise.catalogue._search_spec import SearchSpec, build_recipe

__all__ = [
    "FAMILIES",
    "PREPROCESSING",
    "EstimatorSource",
    "ModelFamily",
    "PreprocessingStep",
    "SearchSpec",
    "build_pipeline",
    "build_recipe",
    "get_default_families",
    "get_family",
    "to_python",
]

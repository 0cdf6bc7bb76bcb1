"""The allowlist of classes and functions that a saved model may reference."""

import json
import sys
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

from foldwise._utils.formatting import quote_values
from foldwise.auto._persistence.migration import RENAMED_OBJECTS
from foldwise.errors import InputError

_PACKAGE = "foldwise.auto._standalone"
_MAX_PATH_LENGTH = 60
_PUBLIC = {
    f"{_PACKAGE}.adapters": "ClassifierAdapter decode_table",
    f"{_PACKAGE}.arithmetic": "ArithmeticFeatures",
    f"{_PACKAGE}.boosting": "CatBoostEstimator LightGBMEstimator",
    f"{_PACKAGE}.ensemble": "Ensemble EnsembleMember",
    f"{_PACKAGE}.features": """
        append_ratios clip_z_scores convert_to_csr convert_to_float32 extract_date_parts""",
    f"{_PACKAGE}.network": "MLPEstimator",
    f"{_PACKAGE}.symmetric_boosting": "SymmetricBoostingEstimator",
    f"{_PACKAGE}.tabular_network": "TabularNetworkEstimator",
    f"{_PACKAGE}.texts": "TextPassthroughEncoder",
    f"{_PACKAGE}.xgboost_estimator": "XGBoostEstimator",
    "numpy": "arcsinh expm1 log1p",
    "sklearn.calibration": "CalibratedClassifierCV",
    "sklearn.compose": "ColumnTransformer TransformedTargetRegressor",
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.discriminant_analysis": "LinearDiscriminantAnalysis QuadraticDiscriminantAnalysis",
    "sklearn.dummy": "DummyClassifier DummyRegressor",
    "sklearn.ensemble": """
        BaggingClassifier BaggingRegressor ExtraTreesClassifier ExtraTreesRegressor
        GradientBoostingClassifier GradientBoostingRegressor RandomForestClassifier
        RandomForestRegressor VotingClassifier VotingRegressor""",
    "sklearn.feature_extraction.text": "TfidfTransformer TfidfVectorizer",
    "sklearn.feature_selection": "SelectPercentile f_classif f_regression",
    "sklearn.impute": "MissingIndicator SimpleImputer",
    "sklearn.kernel_approximation": "Nystroem",
    "sklearn.kernel_ridge": "KernelRidge",
    "sklearn.linear_model": "HuberRegressor LogisticRegression Ridge RidgeClassifier",
    "sklearn.model_selection": """
        GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut
        RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold
        StratifiedShuffleSplit TimeSeriesSplit""",
    "sklearn.naive_bayes": "GaussianNB MultinomialNB",
    "sklearn.neighbors": "BallTree KDTree KNeighborsClassifier KNeighborsRegressor",
    "sklearn.pipeline": "FeatureUnion Pipeline",
    "sklearn.preprocessing": """
        FunctionTransformer LabelBinarizer LabelEncoder MinMaxScaler OneHotEncoder OrdinalEncoder
        PolynomialFeatures PowerTransformer QuantileTransformer RobustScaler SplineTransformer
        MaxAbsScaler StandardScaler TargetEncoder""",
    "sklearn.svm": "LinearSVC LinearSVR SVC SVR",
    "sklearn.tree": """
        DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor""",
    "sklearn.utils": "Bunch",
    "skrub": "DatetimeEncoder",
}
# Files store unqualified names, so a class may move to another module.
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names.split()}

# Types that fitted objects may contain, but the recipe may not reference.
_INTERNAL = {
    "builtins": "bool bytes dict float int list set slice str tuple",
    "numpy": """
        bool dtype float16 float32 float64 int8 int16 int32 int64 longlong ndarray str_ uint8 uint16
        uint32 uint64""",
    "numpy.random.mtrand": "RandomState",
    "scipy.sparse._csr": "csr_array csr_matrix",
    "sklearn._loss._loss": """
        CyAbsoluteError CyExponentialLoss CyHalfBinomialLoss CyHalfMultinomialLoss
        CyHalfSquaredError CyHuberLoss CyPinballLoss""",
    "sklearn._loss.link": "HalfLogitLink IdentityLink Interval LogitLink MultinomialLogit",
    "sklearn._loss.loss": """
        AbsoluteError ExponentialLoss HalfBinomialLoss HalfMultinomialLoss HalfSquaredError
        HuberLoss PinballLoss""",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.metrics._dist_metrics": """
        ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64""",
    "sklearn.tree._tree": "Tree",
}


class UntrustedTypeError(InputError):
    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        # A long path would be truncated before the class name.
        labels = [n if len(n) <= _MAX_PATH_LENGTH else n.rpartition(".")[2] for n in self.names]
        super().__init__(f"foldwise does not trust {quote_values(labels)}")


def resolve_trusted(name: str) -> Any:
    """Return the class or function with the unqualified `name`."""
    name = RENAMED_OBJECTS.get(name, name)
    if name not in _MODULES:
        raise UntrustedTypeError([name])
    return resolve_name(f"{_MODULES[name]}:{name}")


def get_trusted_name(obj: Any) -> str:
    name = getattr(obj, "__name__", type(obj).__name__)
    if name not in _MODULES or resolve_trusted(name) is not obj:
        raise UntrustedTypeError([f"{getattr(obj, '__module__', '')}.{name}"])
    return name


def is_standalone(obj: Any) -> bool:
    return str(getattr(obj, "__module__", "")).startswith(_PACKAGE)


def audit_schema(schema: bytes) -> list[str]:
    """Return the types in a skops schema, or raise if one is untrusted. Nothing is instantiated.

    By default, skops would also trust every scikit-learn estimator.
    """
    types: set[tuple[str, str]] = set()

    def record_type(node: dict[str, Any]) -> None:
        if isinstance(node.get("__loader__"), str):
            types.add((node["__module__"], node["__class__"]))

    json.loads(schema, object_hook=record_type)
    if untrusted := [".".join(pair) for pair in types if not _is_trusted(*pair)]:
        raise UntrustedTypeError(untrusted)
    return [".".join(pair) for pair in types]


def _is_trusted(module: str, name: str) -> bool:
    if name in _INTERNAL.get(module, "").split():
        return True
    if name not in _MODULES:
        return False
    # skops stores the defining module, which `resolve_trusted` has imported.
    return resolve_trusted(name) is getattr(sys.modules.get(module), "__dict__", {}).get(name)

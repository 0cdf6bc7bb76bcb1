import sys
from time import perf_counter

from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.model_selection import train_test_split

X, X_test, y, y_test = train_test_split(*make_classification(2000, random_state=0), random_state=0)
members = [
    ("forest", RandomForestClassifier(200, random_state=0)),
    ("boosting", GradientBoostingClassifier(random_state=0)),
]
start_time = perf_counter()
model = StackingClassifier(members).fit(X, y)
print(perf_counter() - start_time, file=sys.stderr)
print(model.score(X_test, y_test), model.predict_proba(X_test[:5]).round(10).tolist())

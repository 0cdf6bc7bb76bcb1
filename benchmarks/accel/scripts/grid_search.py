import sys
from time import perf_counter

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, train_test_split

X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
grid = {"n_estimators": [100, 200], "max_depth": [4, None], "min_samples_leaf": [1, 3]}
start_time = perf_counter()
search = GridSearchCV(RandomForestClassifier(random_state=0), grid, n_jobs=-1).fit(X, y)
print(perf_counter() - start_time, file=sys.stderr)
print(search.best_params_, search.cv_results_["mean_test_score"].tolist())
print(search.score(X_test, y_test))

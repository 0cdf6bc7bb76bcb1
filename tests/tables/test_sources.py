import gzip
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pooch
import pytest
from pandas.testing import assert_frame_equal
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold, cross_val_score

import foldwise as fw
from foldwise import datasets
from foldwise.errors import InputError
from foldwise.evaluation._named_metrics import resolve_metric
from foldwise.tables import ReadOptions, load_table, make_problem
from foldwise.tables import _datasets as registry

DOWNLOADED_DATASETS = [name for name in datasets.names() if not name.startswith("sklearn-")]


@pytest.fixture
def http_server(monkeypatch):
    """A loopback server's base URL, and a dict of the files that it serves by path."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in files:
                return self.send_error(404)
            if "private" in self.path and self.headers["Authorization"] != "Basic YW5uOnBAc3M=":
                return self.send_error(401, self.path)
            self.send_response(200)
            self.send_header("Content-Length", len(files[self.path]) + ("cut" in self.path))
            self.end_headers()
            self.wfile.write(files[self.path])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", files
        server.shutdown()


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("FOLDWISE_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path)


def test_urls(http_server, sample_frame):
    base_url, files = http_server
    files["/t?raw=1"] = gzip.compress(sample_frame.to_csv(index=False).encode())
    files["/cut"] = b"a,b\n1,2\n"
    assert_frame_equal(fw.read_table(f"{base_url}/t?raw=1"), sample_frame)
    for path, message in [("/none", "404"), ("/cut", "closed before"), ("/t?raw=1", "max_size")]:
        with pytest.raises(InputError, match=message):
            fw.read_table(base_url + path, max_size=100)


@pytest.mark.parametrize(
    ("path", "encoded_path"),
    [
        ("/my data/año.csv?q=a b", "/my%20data/a%C3%B1o.csv?q=a%20b"),
        ("/my%20data.csv?signature=a%2Fb+c=#top", "/my%20data.csv?signature=a%2Fb+c="),
    ],
)
def test_url_is_percent_encoded_once(http_server, path, encoded_path):
    base_url, files = http_server
    files[encoded_path] = b"a,b\n1,2\n"
    assert fw.read_table(base_url + path).to_dict("list") == {"a": [1], "b": [2]}


def test_url_login_is_sent_as_basic_authentication(http_server):
    base_url, files = http_server
    files["/private"] = b"a,b\n1,2\n"
    assert fw.read_table(base_url.replace("//", "//ann:p%40ss@") + "/private").shape == (1, 2)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://{host}/no file?key=hunter2", "404"),
        ("http://{host}/private?key=hunter2", "401"),
        ("http://ann:hunter2@{host}/absent", "404"),
        ("http://{host}x/?key=hunter2", "URL is invalid"),
        ("http://{host}/empty?key=hunter2", "is empty"),
    ],
)
def test_url_secret_is_absent_from_the_exception_chain(http_server, url, cause):
    base_url, files = http_server
    files["/private?key=hunter2"] = files["/empty?key=hunter2"] = b""
    with pytest.raises(InputError, match=cause) as raised:
        fw.read_table(url.format(host=base_url.removeprefix("http://")))
    error = raised.value
    while error:
        assert "hunter2" not in f"{error} {error!r} {vars(error)}"
        error = error.__cause__ or error.__context__


def test_dataset_checksum_and_cache(http_server, empty_cache, shared_data, monkeypatch):
    base_url, files = http_server
    monkeypatch.setattr(registry, "_BASE_URL", base_url + "/")
    files["/iris.csv"] = b"1,2\n"
    with pytest.raises(InputError, match="wrong checksum"):
        datasets.load("iris")
    files["/iris.csv"] = (shared_data / "standard" / "iris.csv").read_bytes()
    first = datasets.load("iris")
    files.clear()
    assert_frame_equal(fw.read_table("iris"), first)


def test_no_network(empty_cache, monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        port = closed_socket.getsockname()[1]
        monkeypatch.setattr(registry, "_BASE_URL", f"http://127.0.0.1:{port}/")
        with pytest.raises(InputError, match=r"no network.*FOLDWISE_DATA"):
            datasets.load("sonar")


def test_data_directory_validation(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_DATA", str(tmp_path))
    with pytest.raises(InputError, match="FOLDWISE_DATA has no"):
        datasets.load("iris")
    (tmp_path / "iris.csv").write_text("1,2\n")
    with pytest.raises(InputError, match="differs from that of the dataset iris"):
        datasets.load("iris")


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("name", DOWNLOADED_DATASETS)
def test_baselines_are_reproduced(name, shared_data, monkeypatch):
    monkeypatch.setenv("FOLDWISE_DATA", str(shared_data / "standard"))
    problem = make_problem(load_table(name))
    is_classification = problem.task == "classification"
    splitter = RepeatedStratifiedKFold if is_classification else RepeatedKFold
    cv = splitter(n_splits=5 if name == "glass" else 10, n_repeats=3, random_state=1)
    scoring = "accuracy" if is_classification else "neg_mean_absolute_error"
    scores = cross_val_score(
        resolve_metric(problem, None).make_baseline(), problem.X, problem.y, cv=cv, scoring=scoring
    )
    assert abs(scores.mean()) == pytest.approx(problem.dataset.baseline, abs=6e-4)
    assert all(column.used for column in problem.roles)


@pytest.mark.parametrize("name", sorted(set(datasets.names()) - set(DOWNLOADED_DATASETS)))
def test_bundled_datasets(name):
    problem = make_problem(fw.read_table(name))
    assert problem.task == datasets.describe(name).task
    assert isinstance(problem.X, np.ndarray)


@pytest.mark.parametrize(
    ("name", "shape", "target", "n_values"),
    [
        ("AirQualityUCI.csv", (9357, 15), "CO(GT)", 97),
        ("Algerian_forest_fires_dataset_UPDATE.csv", (244, 14), "Classes", 2),
        ("diagnosis.data", (120, 8), -1, 2),
        ("Folds5x2_pp.xlsx", (9568, 5), "EP", None),
        ("hypothyroid.arff", (3772, 30), "Class", 4),
        ("SeoulBikeData.csv", (8760, 14), "Rented Bike Count", None),
    ],
)
def test_real_world_files(name, shape, target, n_values, shared_data):
    table = load_table(shared_data / "wild" / name)
    problem = make_problem(table, target)
    assert table.frame.shape == shape
    assert n_values in (None, len(set(problem.y)))
    for column in problem.schema.get_features("date"):
        assert table.frame[column.name].is_monotonic_increasing


def test_aligned_housing_equals_the_csv(shared_data):
    aligned = fw.read_table(shared_data / "wild" / "housing.data")
    assert_frame_equal(aligned, fw.read_table(shared_data / "standard" / "housing.csv"))


def test_regular_files_match_pandas(shared_data):
    for path in sorted(shared_data.glob("[st]*/*.csv*")):
        has_header = path.parent.name != "standard" or "sales" in path.name
        expected = pd.read_csv(path, header=0 if has_header else None, na_values=["?", " "])
        frame = load_table(path, ReadOptions(as_number=[24, 25, 26] * ("colic" in path.name))).frame
        assert frame.shape == expected.shape, path.name
        numeric = [index for index, dtype in enumerate(expected.dtypes) if dtype.kind in "if"]
        np.testing.assert_allclose(frame.iloc[:, numeric], expected.iloc[:, numeric], rtol=1e-12)

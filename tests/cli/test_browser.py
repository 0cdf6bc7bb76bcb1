"""Page tests in Chromium. Skipped if it is missing, unless REQUIRE_BROWSER is set."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

# Finds elements that overflow the viewport, or whose content overflows them.
FIND_OVERFLOW_SCRIPT = """[...document.querySelectorAll('html, main *:not(svg, svg *)')]
    .filter(e => e.getBoundingClientRect().right > innerWidth
        || (e.clientWidth && e.scrollWidth > e.clientWidth + 1))
    .map(e => e.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not os.environ.get("REQUIRE_BROWSER"):
        pytest.importorskip("playwright")
        if path is None:
            pytest.skip("there is no chromium on PATH")
    assert path
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def _long_names_table():
    """80 columns and 26 classes, whose names are long and hold markup."""
    rng = np.random.default_rng(0)
    classes = np.arange(260) % 26
    table = pd.DataFrame(rng.normal(size=(26, 79))[classes] + rng.normal(size=(260, 79)))
    table = table.add_prefix("a_name_without_a_single_space_in_it_" * 2)
    table["<img src=x.png onerror=console.error(1)>"] = rng.choice(["$a$", "<b>", "東京"], 260)
    table["W" * 90] = [f"{'an_uncommonly_long_label_' * 3}{label}" for label in classes]
    table.to_csv("long_names.csv", index=False)


@pytest.mark.usefixtures("_long_names_table")
@pytest.mark.parametrize(
    "command",
    [
        "tune long_names.csv --model knn,ridge --param knn.n_neighbors=3,500 --cv 2 --holdout .2",
        "compare long_names.csv --model knn,ridge --cv 2",
        "diagnose sklearn-diabetes --sample 40 --study folds,repeats --cv 3",
        "explore long_names.csv",
    ],
    ids=lambda command: command.split()[0],
)
def test_page_offline_without_overflow(browser, run_cli, command):
    assert run_cli(f"{command} --out r", plots=True).code == 0
    [page_url] = (path.resolve().as_uri() for path in Path("r").glob("*.html"))
    page, errors, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(page_url)
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth && i.alt).length") >= 2
    assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.alt)")
    for width, media in ((1280, "screen"), (390, "screen"), (680, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
    page.close()
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [page_url]

"""Renders the README's images in docs/images: `python -m benchmarks.pictures [report] [speed]`.

report.png is the top of a real report, and needs Chromium on PATH. speed.png draws the measured
ratios in docs/speed.md.
"""

import shutil
import sys
from contextlib import chdir
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.sampled.cases import SAMPLED
from foldwise.cli import main
from foldwise.plot._style import BLUE, GRAY, ORANGE

DOCS = Path(__file__).resolve().parents[1] / "docs"
COMMAND = "tune sklearn-breast-cancer --model logistic,svc,knn,lda,naive-bayes,ridge --holdout 0.2"


def render_report_image() -> bytes:
    from playwright.sync_api import sync_playwright

    with TemporaryDirectory() as directory, chdir(directory), sync_playwright() as playwright:
        if code := main([*COMMAND.split(), "--out", "run"]):
            sys.exit(code)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 800}, device_scale_factor=1.5)
        page.goto(Path("run/report.html").resolve().as_uri())
        bottom = page.evaluate("document.querySelector('figure').getBoundingClientRect().bottom")
        clip = {"x": 0, "y": 0, "width": 1000, "height": bottom + 16}
        return page.screenshot(full_page=True, clip=clip)


def read_speedups() -> pd.DataFrame:
    """Return the speedups of foldwise and of scikit-learn-intelex, by sampled search."""
    text = (DOCS / "speed.md").read_text(encoding="utf-8")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    ratios = {cells[0]: (cells[4], cells[6]) for cells in rows if cells and cells[0] in SAMPLED}
    table = pd.DataFrame.from_dict(ratios, "index", columns=["foldwise", "intelex"])
    return table.map(lambda cell: float(cell.removesuffix("x") or "nan"))


def render_speed_image() -> bytes:
    table = read_speedups().sort_values("foldwise")
    figure = Figure((8, 6), layout="constrained")
    ax, names, ratios = figure.subplots(), table.index.str.replace("_", " "), table["foldwise"]
    ax.barh(names, ratios - 1, 0.7, left=1, color=BLUE, label="foldwise")
    label = "scikit-learn-intelex"
    ax.plot(table["intelex"], names, "D", color=ORANGE, markersize=4.5, label=label)
    for index, ratio in enumerate(ratios):
        transform = ax.get_yaxis_transform()
        ax.text(1.085, index, f"{ratio:.1f}x", transform=transform, ha="right", va="center")
    limits = 0.8 * min(1, table.min(axis=None)), 1.2 * table.max(axis=None)
    ax.set(xscale="log", ylim=(-0.6, len(table) - 0.4), axisbelow=True)
    ticks = [0.5, 1, 2, 5, 10, 20, 50, 100]
    ax.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    ax.set_xlim(limits)
    ax.grid(axis="x", color="#E5E5E5")
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(which="both", length=0)
    ax.set_xlabel("times as fast as scikit-learn on the same two cores (log scale)", c=GRAY)
    ax.legend(loc="lower right", frameon=False, reverse=True)
    figure.savefig(png := BytesIO(), dpi=150)
    return png.getvalue()


if __name__ == "__main__":
    (DOCS / "images").mkdir(exist_ok=True)
    for name, render in {"report": render_report_image, "speed": render_speed_image}.items():
        if name in (sys.argv[1:] or [name]):
            image = Image.open(BytesIO(render())).convert("RGB")
            small = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            small.save(DOCS / "images" / f"{name}.png", optimize=True)

"""Checks the contents of the wheel."""

from pathlib import Path
from zipfile import ZipFile

from hatchling.build import build_wheel

from foldwise._jit.target import get_target_name

ROOT = Path(__file__).resolve().parents[1]


def test_wheel_files_and_entry_point(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        names = set(wheel.namelist())
        (scripts,) = (wheel.read(name) for name in names if name.endswith("entry_points.txt"))
    source = {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src" / "foldwise").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in names if name.startswith("foldwise/")} == source
    assert any(name.startswith(f"foldwise/_jit/precompiled/{get_target_name()}/") for name in names)
    assert b"foldwise = foldwise.cli:main" in scripts

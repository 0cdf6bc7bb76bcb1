"""Runs a Python script or module with scikit-learn accelerated by foldwise."""

import argparse
import runpy
import sys
from pathlib import Path

from foldwise.accel import install
from foldwise.accel._profile import format_profile, start_profile


def main() -> None:
    parser = argparse.ArgumentParser("python -m foldwise.accel", description=__doc__)
    parser.add_argument(
        "--profile", action="store_true", help="list what was accelerated, what was not, and why"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module by name")
    parser.add_argument("script", nargs=argparse.PARSER, help="a script, then its arguments")
    options = parser.parse_args()
    target, sys.argv = options.script[0], options.script
    if not (options.is_module or Path(target).exists()):
        parser.error(f"the script {target!r} does not exist")
    install()
    if options.profile:
        start_profile()
    try:
        if options.is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            if not sys.flags.safe_path:
                sys.path[0] = str(Path(target).resolve().parent)
            runpy.run_path(target, run_name="__main__")
    finally:
        if options.profile:
            print(format_profile(), file=sys.stderr)


if __name__ == "__main__":
    main()

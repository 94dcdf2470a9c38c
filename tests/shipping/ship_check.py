"""Installs a wheel of the working tree, and the last commit by its git URL, each into a clean environment
outside the checkout, and runs the headline pipeline there. Arguments are the Pythons to try."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FRAMEWORKS = ("torch", "tensorflow", "jax", "ray")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


def check(python, requirement):
    with tempfile.TemporaryDirectory() as folder:
        programs = Path(folder, "venv", "bin")
        run(python, "-m", "venv", programs.parent)
        run(programs / "pip", "install", "--quiet", requirement)
        installed = {line.split("==")[0] for line in run(programs / "pip", "list", "--format=freeze").split()}
        assert "feedline" in installed and installed.isdisjoint(FRAMEWORKS), installed
        away = {"cwd": folder, "env": os.environ | {"FEEDLINE_CACHE_DIR": f"{folder}/cache"}}
        package = Path(
            run(programs / "python", "-I", Path(__file__).resolve().with_name("headline.py"), **away)
        )
        assert package.resolve().is_relative_to(Path(folder).resolve()), package
        assert (package / "py.typed").exists()
        run(programs / "feedline", "--help", **away)
        print(f"ok: {run(programs / 'python', '--version')}, {requirement}", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
        [wheel] = Path(folder).glob("*.whl")
        for python in sys.argv[1:] or [sys.executable]:
            check(python, wheel)
            check(python, f"git+{ROOT.as_uri()}")


if __name__ == "__main__":
    main()

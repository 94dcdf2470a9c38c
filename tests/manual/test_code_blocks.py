"""Runs the Python blocks of the README and of docs/.

A page's blocks share a namespace and an empty folder, which givens.py fills. A loop with `...` in its body
stands for training, and stops after three rounds. Each dataset that a block names must then give an element.
"cuda" is read as "cpu". A block that needs a cluster or a real GPU is only compiled, if the line above it is

    <!-- not run: why -->
"""

import ast
import itertools
from pathlib import Path

import fsspec
import pytest
from manual import givens
from markdown_it import MarkdownIt
from sources.servers import Conduct, s3_environment, s3_server

import feedline as fl

ROOT = Path(__file__).parents[2]


def blocks(page):
    """Each block's code, on the lines that it has in the page, and whether it is to run."""
    tokens = MarkdownIt().parse(page.read_text())
    return [
        ("\n" * (token.map[0] + 1) + token.content, not before.content.startswith("<!-- not run:"))
        for before, token in itertools.pairwise(tokens)
        if token.type == "fence" and token.info in ("python", "py")
    ]


PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if blocks(page)]


class Shorten(ast.NodeTransformer):
    def visit_For(self, loop):
        self.generic_visit(loop)
        if any(ast.unparse(statement) == "..." for statement in loop.body):
            loop.iter = ast.Call(ast.Name("_three_of", ast.Load()), [loop.iter], [])
        return loop

    def visit_Constant(self, constant):
        return ast.Constant("cpu") if constant.value == "cuda" else constant


@pytest.fixture(scope="module", autouse=True)
def s3_on_loopback():
    with s3_server(Conduct()) as endpoint, pytest.MonkeyPatch.context() as patch:
        for name, value in s3_environment(endpoint).items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", "_three_of": lambda rounds: itertools.islice(rounds, 3)}
    names |= givens.BY_PAGE.get(page.name, dict)()
    for source, is_to_run in blocks(page):
        code = compile(ast.fix_missing_locations(Shorten().visit(ast.parse(source, page))), page, "exec")
        if not is_to_run:
            continue
        for outward in (".distribute(", "gs://", "http://", "https://"):
            assert outward not in source, "a block that would reach another machine must be marked as not run"
        earlier = dict(names)
        exec(code, names)
        for name, value in names.items():
            if isinstance(value, fl.Dataset) and value is not earlier.get(name):
                with iter(value) as elements:
                    next(elements)

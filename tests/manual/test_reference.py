"""The reference pages, held against the code."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
import feedline.nn
import feedline.service
from feedline.adapters.loader import Loader

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ITERATOR = type(iter(fl.Dataset.range(0)))
OWNERS = {"fl": fl, "feedline": feedline, "Dataset": fl.Dataset, "ds": fl.Dataset, "it": ITERATOR}
OWNERS["loader"] = Loader(fl.Dataset.range(0))
# Each name in the API page, with its arguments if it shows them.
ENTRIES = re.findall(rf"`((?:{'|'.join(OWNERS)})\.[\w.]+)(\([^`]*\))?`", (ROOT / "docs/api.md").read_text())


def members(kind):
    return [name for name in dir(kind) if not name.startswith("_")]


def test_the_api_page_misses_no_public_name():
    public = {f"fl.{name}" for name in fl.__all__ if not inspect.ismodule(getattr(fl, name))}
    for module in (fl.io, fl.image, fl.random):
        public |= {f"{module.__name__.replace('feedline', 'fl')}.{name}" for name in module.__all__}
    public |= {f"feedline.service.{name}" for name in feedline.service.__all__} | {"feedline.nn.Augment"}
    public |= {f"it.{name}" for name in members(ITERATOR)} | {f"loader.{name}" for name in members(Loader)}
    for name in members(fl.Dataset):
        is_static = isinstance(inspect.getattr_static(fl.Dataset, name), staticmethod)
        public.add(f"{'Dataset' if is_static else 'ds'}.{name}")
    assert public - {name for name, _ in ENTRIES} == set()


def test_the_api_page_shows_real_names_arguments_and_defaults():
    for name, arguments in ENTRIES:
        value = eval(name, dict(OWNERS))
        if not arguments:
            continue
        real = inspect.signature(value).parameters
        call = ast.parse(f"f{arguments}", mode="eval").body
        required = [
            key for key, each in real.items() if each.default is each.empty and key not in ("self", "name")
        ]
        assert [ast.unparse(argument).lstrip("*") for argument in call.args] == required, name
        for keyword in call.keywords:
            assert real[keyword.arg].default == eval(ast.unparse(keyword.value), {"np": np, "fl": fl}), name


@pytest.mark.parametrize(
    ("title", "module"),
    [
        ("Iterator state", "runtime.checkpoint"),
        ("Loader state", "adapters.loader"),
        ("Record index", "sources.catalogue"),
        ("Cache file", "store.table"),
        ("Profiler trace", "profiler.trace"),
    ],
)
def test_each_stored_format_has_its_version_stated(title, module):
    [stated] = re.findall(rf"^\| \[{title}\]\S+ \| (\d+) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    assert int(stated) == importlib.import_module(f"feedline.{module}").VERSION


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub names them: a heading that comes again gets a number."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    earlier = [names[:place].count(name) for place, name in enumerate(names)]
    return {f"{name}-{count}" if count else name for name, count in zip(names, earlier)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []

"""The tree is as its docs say."""

import ast
import re
from pathlib import Path

import jaxhmm

ROOT = Path(__file__).parent.parent
LAYERS = [
    "files limits printing",
    "module",
    "core",
    "data",
    "emissions",
    "transitions",
    "labels model paths reporting runner sampling view",
    "markov",
    "fitting",
    "conversion diagnostics online saving",
    "plot",
    "__init__",
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_down_and_are_public():
    height = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
    for path in (ROOT / "jaxhmm").rglob("*.py"):
        own = height[path.relative_to(ROOT / "jaxhmm").parts[0].removesuffix(".py")]
        for package, *parts in imported(path):
            assert package != "jaxhmm" or height[parts[0]] <= own, (path, parts)
            assert package == "jaxhmm" or not any(x[0] == "_" for x in parts), (path, parts)


def test_the_api_page_has_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    methods = [name for name in vars(jaxhmm.HMM) if not name.startswith("_")]
    modules = jaxhmm, jaxhmm.emissions, jaxhmm.transitions, jaxhmm.plot
    assert not {*methods, *(name for module in modules for name in module.__all__)} - words

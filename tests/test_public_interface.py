"""Every public callable documents its parameters, and every directory stays small."""

import inspect
import re
from pathlib import Path

import pytest

import markovdce as md


def iter_public_callables():
    for module in (md, md.series, md.plot):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isfunction(member) or (inspect.isclass(member) and not issubclass(member, Exception)):
                yield f"{module.__name__}.{name}", member
            if inspect.isclass(member) and not issubclass(member, Exception | tuple):
                for method_name, method in inspect.getmembers(member, callable):
                    if not method_name.startswith("_") and ":meta private:" not in (
                        inspect.getdoc(method) or ":meta private:"
                    ):
                        yield f"{module.__name__}.{name}.{method_name}", method


CALLABLES = dict(iter_public_callables())


@pytest.mark.parametrize("name", CALLABLES)
def test_public_callable_documents_every_parameter(name):
    docstring = inspect.getdoc(CALLABLES[name])
    headings = re.findall(r"^([\w*, ]+?)(?: : .*)?\n    ", docstring, re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(headings)))
    assert set(inspect.signature(CALLABLES[name]).parameters) - {"self"} <= documented


def test_directories_have_at_most_fifteen_modules():
    for initializer in Path(md.__file__).parent.rglob("__init__.py"):
        assert len(list(initializer.parent.glob("*.py"))) - 1 <= 15, initializer.parent

"""The API reference lists every public name, with its fields, signature and defaults."""

import inspect
import json
import re
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path

import pytest

import worker_pool
from worker_pool import Agent, Limits, Pool, Session, Sink, Turn

REFERENCE = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
SECTIONS = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", REFERENCE, re.MULTILINE))
PUBLIC = {name: getattr(worker_pool, name) for name in worker_pool.__all__}
CLASSES = [value for value in PUBLIC.values() if isinstance(value, type)]


def literal(value):
    if value is ...:
        return "..."
    if is_dataclass(value):
        return f"{type(value).__name__}()"
    if isinstance(value, str):
        return json.dumps(value)
    return f"{value:_}" if type(value) is int and value > 9999 else repr(value)


def signature(name, function):
    """Write a signature as the reference does: with its defaults, and without annotations."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if parameter.default is not parameter.empty:
            words.append(f"{parameter.name}={literal(parameter.default)}")
        elif parameter.name != "self":
            words.append(parameter.name)
    return f"{name}({', '.join(words)})"


def test_every_public_name_is_listed():
    assert [name for name in PUBLIC if not re.search(rf"`{name}[`(]", REFERENCE)] == []


def test_every_listed_type_is_public():
    own_sections = "".join(text for title, text in SECTIONS.items() if title != "Cluster")
    assert set(re.findall(r"`([A-Z]\w+)\(", own_sections)) <= set(PUBLIC)


def test_constructors_are_listed_with_their_fields_and_defaults():
    built_by_the_pool = (Session, Turn)
    own = [one for one in CLASSES if "__init__" in vars(one) and not issubclass(one, Enum)]
    listed = [
        signature(one.__name__, one) for one in own if one not in (Limits, *built_by_the_pool)
    ]
    assert signature("Agent", Agent) in listed
    assert [one for one in listed if f"`{one}`" not in REFERENCE] == []


def test_limits_are_listed_with_their_defaults():
    listed = re.findall(r"`(\w+=.+?)`", SECTIONS["Limits"])
    assert sorted(listed) == sorted(f"{one.name}={literal(one.default)}" for one in fields(Limits))


@pytest.mark.parametrize("owner", [Pool, Session, Turn, Sink])
def test_methods_are_listed_with_their_signatures(owner):
    methods = [
        ("await " if inspect.iscoroutinefunction(method) else "") + signature(name, method)
        for name, method in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    ]
    section = SECTIONS[owner.__name__].replace("`async with ", "`")
    listed = re.findall(r"`((?:await )?[a-z_]+\(.*?\))`", section)
    assert sorted(listed) == sorted(methods)


def test_the_attributes_of_a_sink_are_listed_with_their_defaults():
    attributes = [f"{name}={literal(getattr(Sink, name))}" for name in Sink.__annotations__]
    assert sorted(re.findall(r"`(\w+=[^`(]+)`", SECTIONS["Sink"])) == sorted(attributes)


def test_the_members_of_each_enum_are_listed():
    members = [member for one in CLASSES if issubclass(one, Enum) for member in one]
    assert [member for member in members if f"`{member}`" not in SECTIONS["Results"]] == []

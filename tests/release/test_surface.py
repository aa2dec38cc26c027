"""Nothing becomes public, or stops being so, by accident."""

import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def public():
    return runpy.run_path(str(HERE / "surface.py"))


def test_the_public_surface_is_the_pinned_one(public):
    assert public["surface"]() == (HERE / "surface.txt").read_text("utf-8").splitlines()


def test_every_promised_member_exists(public):
    promised = sum(len(listed.split()) for listed in public["MEMBERS"].values())
    assert len(list(public["members"]())) == promised


def test_the_reference_page_lists_just_what_is_promised(public):
    page = (HERE.parents[1] / "docs/reference/python.md").read_text("utf-8")
    listed = set(re.findall(r"^### `(\w+)`$", page, re.M))
    for line in re.findall(r"^\* (`\w+(?:\(.*?\))?`(?:, `.*`)?)", page, re.M):
        listed |= set(re.findall(r"(?:^|, )`(\w+)", line))
    names = {name for module in public["MODULES"] for name in import_module(module).__all__}
    members = {member for listed in public["MEMBERS"].values() for member in listed.split()}
    assert listed == names | members

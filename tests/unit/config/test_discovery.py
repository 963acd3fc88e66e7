"""The root, store and settings that each layout of files gives a test."""

import json

import pytest

from tokvcr.config.settings import load_settings

FIXTURE = f"token-count-{'0' * 40}.json"
PACKAGE = "[project]\nname = 'x'\n"


def create_baselines(test_file):
    return json.dumps({"version": 1, "baselines": [{"test": f"{test_file}::test_it"}]})


@pytest.fixture
def load(tmp_path):
    def load_layout(files, start="."):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return load_settings(tmp_path / start)

    return load_layout


@pytest.mark.parametrize(
    ("files", "root", "store"),
    [
        # Existing stores.
        (
            {"pyproject.toml": "[tool.tokvcr]", "a/pyproject.toml": "", f"a/fixtures/{FIXTURE}": ""},
            "a",
            "a/fixtures",
        ),
        ({".git": "", f"fixtures/{FIXTURE}": "", "a/pyproject.toml": PACKAGE}, ".", "fixtures"),
        ({"pyproject.toml": PACKAGE, f"fixtures/{FIXTURE}": "", "fixtures/user.json": ""}, ".", "fixtures"),
        ({f"a/tests/fixtures/{FIXTURE}": "", "pyproject.toml": "[tool.ruff]"}, "a/tests", "a/tests/fixtures"),
        (
            {"a/fixtures/token-baselines.json": create_baselines("tests/test_it.py"), ".git": ""},
            "a",
            "a/fixtures",
        ),
        # Stores that mark no root: an outer `dir`, the argument of `use()`, and an unrelated script's.
        (
            {"pyproject.toml": "[tool.tokvcr]\ndir = 'a/fixtures'", f"a/fixtures/{FIXTURE}": ""},
            ".",
            "a/fixtures",
        ),
        ({".git": "", f"a/tests/fixtures/{FIXTURE}": ""}, ".", "fixtures"),
        (
            {".git": "", "a/fixtures/token-baselines.json": create_baselines("a/tests/test_it.py")},
            ".",
            "fixtures",
        ),
        (
            {"fixtures/token-baselines.json": create_baselines("run.py"), "a/setup.py": "packages=[]"},
            "a",
            "a/fixtures",
        ),
        # No store yet.
        ({}, "a", "a/fixtures"),
        ({"conftest.py": ""}, ".", "fixtures"),
        ({"pytest.ini": ""}, ".", "fixtures"),
        ({".git": "", "a/pyproject.toml": "[tool.ruff]"}, ".", "fixtures"),
        ({".git": "", "a/pyproject.toml": "{{ template }}"}, ".", "fixtures"),
        ({".git": "", "a/pyproject.toml": "[tool.pytest]"}, "a", "a/fixtures"),
    ],
)
def test_root_and_store(load, tmp_path, files, root, store):
    settings = load(files | {"a/tests/test_it.py": ""}, "a/tests")
    assert (settings.root, settings.dir) == (tmp_path / root, tmp_path / store)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": PACKAGE}, "token-fixtures"),
        ({"setup.py": "setup(name='x')"}, "token-fixtures"),
        ({"setup.py": "setup(packages=find_namespace_packages())"}, "token-fixtures"),
        ({"pyproject.toml": f"{PACKAGE}[tool.setuptools.packages.find]"}, "token-fixtures"),
        ({".git": "", "fixtures/user.json": ""}, "token-fixtures"),
        ({".git": "", "fixtures": ""}, "token-fixtures"),
        ({".git": "", "fixtures/.gitkeep": ""}, "fixtures"),
        ({"pyproject.toml": PACKAGE, "src/x.py": ""}, "fixtures"),
        ({"pyproject.toml": f"{PACKAGE}[build-system]\nbuild-backend = 'hatchling.build'"}, "fixtures"),
        ({"pyproject.toml": f"{PACKAGE}[tool.setuptools]\npackages = ['x']"}, "fixtures"),
        ({"pyproject.toml": f"{PACKAGE}[tool.setuptools.packages.find]\ninclude = ['x*']"}, "fixtures"),
        ({"setup.py": "setup(packages=find_packages())"}, "fixtures"),
    ],
)
def test_name_of_a_new_store(load, files, expected):
    assert load(files).dir.name == expected


def test_package_with_its_own_store_inherits_only_store_requests(load):
    outer = "[tool.tokvcr]\nstore_requests = false\nbackend = 'vertex'"
    settings = load({"pyproject.toml": outer, "a/pyproject.toml": "", f"a/fixtures/{FIXTURE}": ""}, "a")
    assert (settings.store_requests, settings.backend) == (False, "direct")


def test_table_added_after_recording_applies_to_the_outer_store(load, tmp_path):
    files = {
        ".git": "",
        "fixtures/token-baselines.json": create_baselines("a/test_it.py"),
        "a/pyproject.toml": "[tool.tokvcr]\ntolerance = 5",
    }
    settings = load(files, "a")
    assert (settings.root, settings.dir, settings.tolerance) == (tmp_path, tmp_path / "fixtures", 5)

from decimal import Decimal
from pathlib import Path

import pytest

from tokvcr.config.settings import ModelSetting, is_recording_requested, load_settings
from tokvcr.errors import SettingsError

PROFILE = "arn:aws:bedrock:{}:application-inference-profile/abc"


@pytest.fixture
def load(tmp_path):
    def load_table(text):
        content = text if isinstance(text, bytes) else f"[tool.tokvcr]\n{text}\n".encode()
        (tmp_path / "pyproject.toml").write_bytes(content)
        return load_settings(tmp_path)

    return load_table


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((value, True) for value in ("1", "true", "YES", "On", "1 ")),
        *((value, False) for value in ("", "0", "False", "no", "OFF")),
    ],
)
def test_force_vcr(monkeypatch, value, expected):
    assert is_recording_requested() is False
    monkeypatch.setenv("FORCE_VCR", value)
    assert is_recording_requested() is expected


@pytest.mark.parametrize("value", ["2", "y", "all", "none", '"1"'])
def test_any_other_force_vcr_is_an_error(monkeypatch, value):
    monkeypatch.setenv("FORCE_VCR", value)
    with pytest.raises(SettingsError, match="neither on"):
        is_recording_requested()


def test_defaults(load, tmp_path):
    settings = load(b"[tool.ruff]\n")
    assert (settings.root, settings.dir) == (tmp_path, tmp_path / "fixtures")
    assert (settings.backend, settings.model, settings.tolerance) == ("direct", None, 0)
    assert (settings.dehydrate, settings.models, settings.store_requests) == ({}, {}, True)


def test_every_setting(load, tmp_path):
    settings = load(
        r"""
        dir = 'tests\my counts'
        backend = "Vertex"
        model = "fast"
        tolerance = "2%"
        store_requests = false
        dehydrate = { order = 'ORD-\d+' }
        models = { fast = "claude-haiku-4-5", local = { window = 8000, input_price = 0.1 } }
        """
    )
    assert (settings.dir, settings.backend) == (tmp_path / "tests" / "my counts", "vertex")
    assert (settings.tolerance, settings.store_requests) == ("2%", False)
    assert settings.dehydrate["order"].pattern == r"ORD-\d+"
    assert (settings.resolve_model(settings.model), settings.resolve_model("local")) == (
        "claude-haiku-4-5",
        "local",
    )
    assert settings.get_model_setting("local") == ModelSetting(window=8000, input_price=Decimal("0.1"))


def test_dir_expands_the_home_directory(load):
    assert load("dir = '~/counts'").dir == Path.home() / "counts"


def test_an_arn_matches_in_any_region_and_account(load):
    settings = load(f"models = {{ '{PROFILE.format('us-east-1:111122223333')}' = 'claude-haiku-4-5' }}")
    assert settings.resolve_model(PROFILE.format("eu-west-1:444455556666")) == "claude-haiku-4-5"


def test_the_root_is_the_nearest_pyproject_inside_the_repository(load, tmp_path):
    load("model = 'outer'")
    inside = tmp_path / "repository" / "tests"
    inside.mkdir(parents=True)
    assert load_settings(inside).model == "outer"
    (inside.parent / ".git").touch()
    assert (load_settings(inside).root, load_settings(inside).model) == (inside.parent, None)


def test_bom_and_crlf_are_accepted(load, tmp_path):
    assert load('\ufeff[tool.tokvcr]\r\ndir = "données"\r\n'.encode()).dir == tmp_path / "données"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tolerence = 1", "Did you mean 'tolerance'?"),
        ("store-requests = false", "Did you mean 'store_requests'?"),
        ("Model = 'x'", "Did you mean 'model'?"),
        ("backend = 'bedrok'", "Did you mean 'bedrock'?"),
        ("store_requests = 'false'", "must be true or false"),
        ("tolerance = true", "must be an integer or a string"),
        ("tolerance = 'lots'", "not a tolerance"),
        ("dir = 3", "must be a string"),
        ("dir = ''", "dir must be a string that is not blank, not ''"),
        (r'dir = "data\tokens"', "read a backslash"),
        ("dehydrate = ['x']", "must be a table"),
        ("dehydrate = { a = '(' }", "not a regular expression"),
        ("dehydrate = { a = 3 }", "not a regular expression"),
        ("dehydrate = { a = 'x{99999999999}' }", "not a regular expression"),
        ("dehydrate = { a = 'x*' }", "matches empty text"),
        (r'dehydrate = { a = "\bx" }', "single quotes"),
        ("dehydrate = { 'a b' = 'x' }", "only letters"),
        ("models = { a = '' }", "model must be a string that is not blank"),
        ("models = { a = 3 }", "must be a table"),
        ("models = { a = { windw = 1 } }", "Did you mean 'window'?"),
        ("models = { a = { window = 0 } }", "window must be a positive integer, not 0"),
        ("models = { a = { input_price = inf } }", "not inf"),
        ("models = { a = { input_price = nan } }", "not nan"),
        ("models = { a = { input_price = true } }", "not True"),
        ("models = { a = { window = 1.0 } }", "not 1.0"),
        ("models = { us.anthropic.x = 'y' }", "in quotes"),
        (f"models = {{ '{PROFILE.format('a:1')}' = 'x', '{PROFILE.format('b:2')}' = 'y' }}", "two entries"),
        ("model = ", "not valid TOML"),
        (b"[tool.TokVCR]\n", "write [tool.TokVCR] as [tool.tokvcr]"),
        (b"[tools.tokvcr]\n", "write [tools.tokvcr] as"),
        (b"[tokvcr]\n", "write [tokvcr] as"),
        (b"[[tool.tokvcr]]\n", "must be a table"),
        ("[tool.tokvcr]\n".encode("utf-16"), "not UTF-8 (byte 0xFF in line 1)"),
        ("[tool.tokvcr]\n".encode("utf-16-le"), "not valid TOML"),
        ("\n# café\n".encode("cp1252"), "not UTF-8 (byte 0xE9 in line 2)"),
    ],
)
def test_invalid_setting_error_names_the_file_and_cause(load, tmp_path, text, cause):
    with pytest.raises(SettingsError) as raised:
        load(text)
    assert str(raised.value).startswith(f"{tmp_path / 'pyproject.toml'}: ")
    assert cause in str(raised.value)

from pathlib import Path

import pytest

from kerncheck.config import RunConfig
from kerncheck.errors import SetupError


def seconds(text):
    return RunConfig(time=text).seconds


def size(text):
    return RunConfig(max_memory=text).settings().max_memory


def devices(text):
    return RunConfig(devices=text).device_numbers


def shard(text):
    return RunConfig(shard=text).shard_numbers


@pytest.fixture
def defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: (tmp_path / "pyproject.toml").write_text(f"[tool.kerncheck]\n{text}")


def test_an_option_outranks_the_project_which_outranks_the_default(defaults):
    defaults("seed = 5\nexamples = 7\ntimeout = 9\narchs = ['sm_90']")
    config = RunConfig(seed=0, examples=0).over_project()
    settings = config.settings()
    assert (settings.seed, settings.examples, settings.timeout) == (0, 0, 9)
    assert (config.wanted_backend, config.results_path, config.seconds) == ("auto", Path("reports/latest"), 600)


@pytest.mark.parametrize(
    ("project", "given", "skips"),
    [
        ("", {}, "asked"),
        ("allow-skip = true", {}, "all"),
        ("allow-skip = true\nfail-on-skip = true", {}, "none"),
        ("fail-on-skip = true", {"allow_skip": True}, "all"),
        ("allow-skip = true", {"fail_on_skip": True}, "none"),
    ],
)
def test_the_two_options_about_skips_come_from_one_place(defaults, project, given, skips):
    defaults(project)
    assert RunConfig(**given).over_project().skips == skips


def test_asking_for_the_cpu_drops_the_projects_gpus(defaults):
    defaults("devices = '0-1'")
    assert RunConfig().over_project().device_numbers == [0, 1]
    assert RunConfig(backend="cpu").over_project().device_numbers == []


def test_a_bad_default_stops_only_what_uses_it(defaults):
    defaults("time = 'soon'")
    config = RunConfig().over_project()
    assert config.settings().timeout == 60
    with pytest.raises(SetupError, match="--time"):
        _ = config.seconds


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (seconds, "90", 90),
        (seconds, "10m", 600),
        (seconds, "1h30m", 5400),
        (seconds, " 1.5 Hours ", 5400),
        (seconds, "2 mins 5s", 125),
        (size, "512M", 2**29),
        (size, "1.5 GiB", 3 * 2**29),
        (size, "8gb", 2**33),
        (devices, "0-3", [0, 1, 2, 3]),
        (devices, "4, 0-1,4", [4, 0, 1]),
        (shard, "2/4", (2, 4)),
    ],
)
def test_usual_spellings(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize(
    ("read", "texts"),
    [
        (seconds, ["", "0", "-5m", "500ms", "1:30", "1h30", "soon", "1e9", "1.2.3"]),
        (size, ["", "8", "0G", "-1G", "lots", "8X"]),
        (devices, ["", "3-1", "0-9999", "-1", "all"]),
        (shard, ["0/4", "5/4", "1/0", "1", "a/b"]),
    ],
)
def test_others_are_refused_by_the_options_name(read, texts):
    for text in texts:
        with pytest.raises(SetupError, match=r"^--[a-z-]+: expected"):
            read(text)

import os
import subprocess
import sys

import pytest

from kerncheck.compile import cache, nvrtc, overlay
from kerncheck.compile.build import build, files_read
from kerncheck.errors import CompileError, SetupError
from tests.conftest import environment

TEXT = '#include "value.h"\n__global__ void k(int* p) { *p = VALUE; }'
CHILD = """import sys
from pathlib import Path
from kerncheck.compile import nvrtc
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Source
real = nvrtc._attempt
nvrtc._attempt = lambda *arguments: print("compiled") or real(*arguments)
print(build(Source(Path(sys.argv[1])), "k", "sm_90").binary.name)
print([name for name in ("cuda.pathfinder", "torch", "cupy", "numpy") if name in sys.modules])
"""


@pytest.fixture
def main(source):
    source("#define VALUE 1111", file="value.h")
    return source(TEXT)


def rebuild(source, arch="sm_90"):
    """Builds as a new process would."""
    overlay.install({})
    return build(source, "k", arch)


def start(source):
    return subprocess.Popen(
        [sys.executable, "-c", CHILD, source.path], stdout=subprocess.PIPE, text=True, env=environment()
    )


def test_a_repeat_compiles_nothing(main, compiles):
    first = build(main, "k", "sm_90")
    assert build(main, "k", "sm_90") is first
    assert vars(rebuild(main)) == vars(first)
    assert compiles == [True, False]


def test_parallel_processes_compile_once_and_a_warm_one_loads_no_compiler(main):
    outputs = [child.communicate()[0].splitlines() for child in [start(main) for _ in range(3)]]
    assert sum(lines.count("compiled") for lines in outputs) == 1
    assert start(main).communicate()[0].splitlines() == [*{lines[-2] for lines in outputs}, "[]"]


def test_everything_that_matters_is_in_the_key(source, main, compiles, monkeypatch):
    assert "1111" in rebuild(main).ptx
    source("#define VALUE 2222", file="value.h")
    assert "2222" in rebuild(main).ptx
    assert ".target sm_80" in rebuild(main, "sm_80").ptx
    rebuild(source(TEXT, "--use_fast_math"))
    monkeypatch.setattr(nvrtc, "stamp", lambda: "a later release")
    rebuild(main)
    assert compiles.count(True) == 5


def test_a_new_header_that_hides_another_is_seen(source):
    source("#define VALUE 1111", file="include/value.h")
    main = source(TEXT, "-Iinclude")
    assert "1111" in rebuild(main).ptx
    source("#define VALUE 2222", file="value.h")
    assert "2222" in rebuild(main).ptx


def test_a_header_that_a_macro_names_is_tracked_and_overlaid(source, compiler, compiles):
    header = source("#define VALUE 1111", file="value.h").path
    main = source(TEXT.replace('"value.h"', "HEADER"), '-DHEADER="value.h"', compiler=compiler)
    assert "1111" in rebuild(main).ptx
    assert header in rebuild(main).files
    assert compiles == [True, False]
    overlay.install({header: "#define VALUE 2222"})
    assert "2222" in build(main, "k", "sm_90").ptx


@pytest.mark.parametrize("pattern", ["*.json", "*.cubin"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_truncated_entry_is_rebuilt(main, pattern, kept):
    whole = rebuild(main).binary.read_bytes()
    (file,) = cache.folder().glob(pattern)
    os.truncate(file, kept)
    assert rebuild(main).binary.read_bytes() == whole


def test_an_unwritable_cache_is_no_obstacle(main, monkeypatch, tmp_path):
    monkeypatch.setenv("KERNCHECK_CACHE", str(main.path / "under a file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert rebuild(main).binary.read_bytes().startswith(b"\x7fELF")


def test_an_overlay_replaces_files_and_leaves_them_alone(main, compiles):
    header = main.path.with_name("value.h")
    assert "1111" in build(main, "k", "sm_90").ptx
    overlay.install({header: "#define VALUE 2222", main.path: TEXT.replace("VALUE", "VALUE + 1")})
    ptx = build(main, "k", "sm_90").ptx
    assert "2223" in ptx and f'"{main.path}"' in ptx
    overlay.install({header: "\nbroken"})
    with pytest.raises(CompileError, match=r"value\.h\(2\): error"):
        build(main, "k", "sm_90")
    assert (header.read_text(), main.path.read_text()) == ("#define VALUE 1111", TEXT)
    assert "1111" in rebuild(main).ptx
    assert compiles == [True, False] * 3
    assert header in files_read()


def entry(number, make=None):
    return cache.fetch(number, make or (lambda: ({}, bytes([number]) * 400_000)))[1]


def pass_a_day():
    for file in cache.folder().iterdir():
        os.utime(file, (file.stat().st_mtime - 86400,) * 2)


def test_the_entries_used_longest_ago_go_once_the_cache_is_full(monkeypatch):
    monkeypatch.setenv("KERNCHECK_CACHE_MIB", "1")
    first = entry(1)
    pass_a_day()
    second = entry(2)
    pass_a_day()
    assert entry(1, make=pytest.fail) == first
    pass_a_day()
    third = entry(3)
    assert [binary.exists() for binary in (first, second, third)] == [True, False, True]
    assert entry(2).exists()


def test_what_a_run_may_still_need_stays_above_the_limit(monkeypatch):
    monkeypatch.setenv("KERNCHECK_CACHE_MIB", "0")
    old, used = entry(1), entry(2)
    pass_a_day()
    entry(2)
    assert entry(3).exists() and used.exists() and not old.exists()


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("KERNCHECK_CACHE_MIB", "1G")
    with pytest.raises(SetupError, match="KERNCHECK_CACHE_MIB"):
        entry(1)

"""The order of the include path, and what a file with torch's headers is given."""

import pytest

from kerncheck.compile import overlay
from kerncheck.compile.build import build
from kerncheck.errors import CompileError

CONFIG = "cuda/std/detail/__config"  # which every header of libcu++ includes
THROUGH_THE_TOOLKIT = "#include <cuda/std/cstdint>\n__global__ void k(int* y) { *y = FIRST + SECOND; }"
WRAPPER = f"#pragma once\n#define {{}}\n#include_next <{CONFIG}>\n"
HALF = "#include <c10/util/Half.h>\n#include <cuda_fp16.h>\n__global__ void k({}* a) {{ a[0] = {}; }}"


def test_the_users_folders_come_before_the_toolkits(source, compiler):
    first = source(WRAPPER.format("FIRST 1000"), file=f"first/{CONFIG}").path
    source(WRAPPER.format("SECOND 234"), file=f"second/{CONFIG}")
    file = source(THROUGH_THE_TOOLKIT, "-Ifirst", "-Isecond", compiler=compiler)
    kernel = build(file, "k", "sm_90")
    assert "1234" in kernel.ptx
    assert first in kernel.files
    overlay.install({first: WRAPPER.format("FIRST 5000")})
    assert "5234" in build(file, "k", "sm_90").ptx


def test_a_header_that_is_added_later_is_not_hidden_by_the_cache(source):
    source("", file="vendor/unrelated.h")
    file = source("#include <cuda/std/cstdint>\n__global__ void k() {}", "-Ivendor")
    build(file, "k", "sm_90")
    source("#error ours", file=f"vendor/{CONFIG}")
    overlay.install({})
    with pytest.raises(CompileError, match="ours"):
        build(file, "k", "sm_90")


def test_a_toolkit_header_finds_its_neighbour_in_quotes_first(source, compiler):
    source("#error ours", file="vendor/cuda_fp16.h")
    file = source("#include <cuda_bf16.h>\n__global__ void k() {}", "-Ivendor", compiler=compiler)
    assert build(file, "k", "sm_90").symbol == "_Z1kv"


@pytest.mark.nvcc
@pytest.mark.parametrize(("kind", "value"), [("c10::Half", "a[1] < a[2] ? a[1] : a[2]"), ("__half", "a[1] + a[2]")])
def test_torchs_macros_are_set_unless_the_file_compiles_only_without(source, kind, value):
    assert build(source(HALF.format(kind, value), compiler="nvcc"), "k", "sm_90").compiler.startswith("nvcc")


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("c10/macros/Export.h", (), 7011),
        ("c10/macros/Export.h", ("-U__CUDA_NO_HALF_OPERATORS__",), 7001),
        ("cstddef", (), 7000),
    ],
)
def test_which_of_torchs_macros_a_file_gets(source, header, options, expected):
    text = f"""#include <{header}>
__global__ void k(int* y) {{
  *y = 7000
#ifdef __CUDA_NO_HALF_OPERATORS__
  + 10
#endif
#ifdef __CUDA_NO_HALF_CONVERSIONS__
  + 1
#endif
;}}"""
    assert f" {expected};" in build(source(text, *options, compiler="nvcc"), "k", "sm_90").ptx

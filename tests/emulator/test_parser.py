"""The PTX parser reads what compilers write, and answers anything else with an error."""

import contextlib
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerncheck.emulator.emulator import prepare
from kerncheck.emulator.ptx.parser import parse
from kerncheck.emulator.ptx.syntax import FloatLiteral, Group, Name, PtxError, SourcePosition
from kerncheck.errors import UnsupportedError
from tests.emulator.conformance.emulated import kernel_of
from tests.emulator.conformance.forms import HEADER

SAMPLE = f"""{HEADER}
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.global .align 4 .u32 counts[2][2] = {{{{1, 2}}, {{3, -4}}}};
.const .u64 pointers[2] = {{generic(counts)+4, 0}};
.global .u8 bytes[] = {{0xFF(generic(counts)), 0xFF00(counts)}};
.extern .shared .align 16 .b8 dynamic[];
.func (.param .b32 r) twice(.param .b32 v) {{
  .reg .b32 %r<3>; ld.param.b32 %r1, [v]; add.s32 %r2, %r1, %r1; st.param.b32 [r+0], %r2; ret;
}}
.visible .entry k(.param .u64 .ptr .global .align 4 p, .param .align 8 .b8 s[16]) .maxntid 64, 1, 1 {{
  .reg .pred %p<3>; .reg .b32 %r<9>; .reg .f32 %f<4>; .reg .b64 %rd<4>; .reg .v2 .b32 pair;
  .shared .align 4 .b8 tile[64]; .local .b32 frame[4];
  .loc 1 7 3
  .loc 2 40 9, function_name $L__info+4, inlined_at 1 7 3
  ld.param.u64 %rd1, [p]; mov.u32 %r1, %tid.x; /* a comment */
  ld.global.nc.L1::evict_last.v2.f32 {{%f1, %f2}}, [%rd1+-8];
  mul.f32 %f3, %f1, 0f3F800000; add.f32 %f3, %f3, -1.5e3;  // another
  mov.b64 pair, %rd1; mov.u64 %rd2, pointers; mov.u64 %rd3, bytes;
again:
  shfl.sync.down.b32 %r2|%p1, pair.x, (1 << 2) * 2, 0x1f, -1;
  {{ .param .b32 a; .param .b32 b; st.param.b32 [a], %r2; call.uni (b), twice, (a); ld.param.b32 %r3, [b]; }}
  atom.shared.cas.b32 %r4, [tile+4], %r3, 017; st.local.b32 [frame], %r4;
  cp.async.ca.shared.global [dynamic], [%rd1], 4, %r1;
  bar.red.popc.u32 %r5, 0, !%p1;
  table: .branchtargets again, done;
  @!%p1 brx.idx %r5, table;
  @%p1 bra again;
done:
  ret;
}}
.file 1 "k.cu"
.file 2 "a header.h", 0, 0
.section .debug_str {{ $L__info: .b8 95, 0 }}
"""
PIECES = re.findall(r"\s+|\w+|.", SAMPLE)


def instructions():
    body = parse(SAMPLE).functions["k"].body
    return {each.opcode.partition(".")[0]: each for each in body.statements if hasattr(each, "opcode")}


def test_operands_places_and_initializers_are_read():
    found, module = instructions(), parse(SAMPLE)
    assert found["ld"].opcode == "ld.global.nc.L1::evict_last.v2.f32"
    assert found["ld"].operands[1] == Group("address", (Name("%rd1", offset=-8),))
    assert found["ld"].place == SourcePosition(2, 40, 9, SourcePosition(1, 7, 3))
    assert found["mul"].operands[2] == FloatLiteral(0x3F800000, 32)
    assert found["add"].operands[2] == FloatLiteral(0xC097700000000000, 64)
    assert found["shfl"].operands == (Group("pair", (Name("%r2"), Name("%p1"))), Name("pair.x"), 8, 31, -1)
    assert found["atom"].operands[3] == 15
    assert (module.variables["counts"].size, module.variables["counts"].values) == (16, (1, 2, 3, -4))
    assert module.files == {1: "k.cu", 2: "a header.h"}
    prepare(kernel_of(SAMPLE))


def test_a_file_saved_on_windows_reads_the_same():
    assert parse("\ufeff" + SAMPLE.replace("\n", "\r\n")) == parse(SAMPLE)


def test_a_line_inlined_into_itself_makes_no_endless_chain():
    lines = ".loc 2 5 1, function_name f, inlined_at 1 9 1\n" + ".loc 2 5 1, function_name f, inlined_at 2 5 1\n" * 5000
    with pytest.raises(UnsupportedError, match=r"^k.cu:9: .* frobnicate"):
        prepare(kernel_of(f'{HEADER}.file 1 "k.cu"\n.file 2 "cub/x.h"\n.entry k() {{ {lines} frobnicate; }}'))


def test_an_error_names_its_line():
    with pytest.raises(PtxError, match="line 5 of the PTX: expected ';', found 'b'"):
        parse(HEADER + ".entry k() {\n mov.b32 a b; }")


@pytest.mark.parametrize(
    "tail",
    [
        *(".entry k() {" + piece * 100_000 for piece in ("{", "add a,(", "add a,[", "/*", '"', "a:", "@")),
        *(".entry k() { add a," + piece * 100_000 for piece in ("-", "9", "1<<", "1*", "(", "0xFF(")),
        ".global .b8 a" + "[999999]" * 10_000,
        ".entry k() { add a, 1/0; }",
    ],
    ids=lambda tail: tail[10:26],
)
def test_hostile_text_is_an_error(tail):
    with pytest.raises(PtxError):
        parse(HEADER + tail)


@settings(max_examples=300)
@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join), st.integers(0, len(SAMPLE)))
def test_any_text_parses_or_is_an_error(text, cut):
    try:
        assert all(name in SAMPLE[:cut] + text for name in parse(SAMPLE[:cut] + text).functions)
    except PtxError as error:
        assert "of the PTX" in str(error)


def mutated(seed):
    generator, pieces = random.Random(seed), list(PIECES)
    for _ in range(generator.choice((1, 1, 2, 4))):
        at, words = generator.randrange(len(pieces)), [each for each in pieces if each.isalnum()]
        if pieces[at].isalnum() and generator.random() < 0.7:
            pieces[at] = generator.choice([*words, "4294967296", "99999999999999999999"])
        else:
            start = generator.randrange(len(pieces))
            pieces[at : at + generator.choice((0, 1, 1, 5))] = pieces[start : start + generator.choice((0, 1, 1, 8))]
    return "".join(pieces)


def test_damaged_kernels_are_prepared_or_refused():
    prepared = 0
    for seed in range(2000):
        with contextlib.suppress(UnsupportedError):
            prepare(kernel_of(mutated(seed)))
            prepared += 1
    assert 50 < prepared < 1500

"""Changes to whole statements and conditions."""

import re
from collections.abc import Iterator

from kerncheck.mutation.expressions import INTEGER_TYPE, declared_name
from kerncheck.mutation.mutant import Change, Operator
from kerncheck.mutation.statements import Piece, lambda_body
from kerncheck.mutation.tokens import ASSIGNMENTS, Code

_ASSEMBLY = {"asm", "__asm__", "__asm"}
_BARRIER = re.compile(r"__sync\w+|__threadfence\w*|__pipeline_wait_prior|sync|wait|wait_prior|\w+_wait")
_BARRIER_INSTRUCTION = re.compile(r"\b(bar|barrier|membar|fence)\.|\.wait_(group|all)\b")
_STORE = re.compile(r"atomic[A-Z]\w+|__st(wb|cg|cs|wt)")
# Overloads, because only the compiler knows the accumulator's type.
_NARROW = """\
#ifndef KERNCHECK_NARROWED
#define KERNCHECK_NARROWED
extern "C++" {
template <class T_> __host__ __device__ void kerncheck_narrow(const T_&) {}
__host__ __device__ inline void kerncheck_narrow(double& sum_) { sum_ = (float)sum_; }
__host__ __device__ inline void kerncheck_narrow(float& sum_) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .b16 h; cvt.rn.f16.f32 h, %0; cvt.f32.f16 %0, h; }" : "+f"(sum_));
#endif
}
__host__ __device__ inline void kerncheck_narrow(volatile float& sum_) {
  float copy_ = sum_;
  kerncheck_narrow(copy_);
  sum_ = copy_;
}
}
#endif"""


def piece_changes(text: str, code: Code, piece: Piece, scope: range) -> Iterator[Change]:
    """`scope` is the declaration that holds the piece: the types of its variables are looked for there."""
    span = piece.span
    start, end = code[span.start].start, code[span.stop - 1].end
    if re.search(r"\n\s*#", text[start:end]):  # a directive in the middle must stay
        return
    if piece.role in ("guard", "exit") and not any(code[at].text == "=" for at in code.outermost(span)):
        yield Change(Operator.DROP_GUARD, start, end, "true" if piece.role == "guard" else "false")
    elif piece.role == "start" and code[span.start].text != "const":
        equals = [at for at in code.outermost(span) if code[at].text == "="]
        value = range(equals[-1] + 1, span.stop) if equals else range(0)
        if value and not (len(value) == 1 and code[value.start].kind == "number"):  # that is a constant to change
            first = code[value.start].start
            yield Change(Operator.MOVE_BOUND, first, end, f"({text[first:end]}) + 1")
    elif piece.role == "action" and (code[span.start].text in _ASSEMBLY or declared_name(code, span) is None):
        assignment = next((at for at in code.outermost(span) if code[at].text in ASSIGNMENTS), None)
        if operator := _dropping(code, span, assignment):
            yield Change(operator, start, end, "(void)0")
        if assignment is not None and _accumulates(code, span, assignment, scope):
            yield Change(Operator.NARROW_ACCUMULATOR, start, end, f"kerncheck_narrow({text[start:end]})", _NARROW)


def _dropping(code: Code, span: range, assignment: int | None) -> Operator | None:
    """What it is to drop this statement. None for one that does nothing, or holds statements of its own."""
    texts = code.texts(span)
    if texts[:3] == ["(", "void", ")"] or any(lambda_body(code, at) is not None for at in span):
        return None
    if texts[0] in _ASSEMBLY:
        return Operator.DROP_BARRIER if _BARRIER_INSTRUCTION.search("".join(texts)) else Operator.DROP_STATEMENT
    if assignment is not None:
        stores = {"[", "*", "->"} & set(code.texts(range(span.start, assignment)))
        return Operator.DROP_STORE if stores else Operator.DROP_STATEMENT
    called = [code[at].text for at in code.outermost(span) if code[at + 1].text in ("(", "<")]
    if any(map(_BARRIER.fullmatch, called)):
        return Operator.DROP_BARRIER
    return Operator.DROP_STORE if any(map(_STORE.fullmatch, called)) else Operator.DROP_STATEMENT


def _accumulates(code: Code, span: range, assignment: int, scope: range) -> bool:
    """Whether this is `a += b`, `a = a + b` or `a = fma(b, c, a)`, and `a` is not known to be an integer or pointer."""
    target, value = code.texts(range(span.start, assignment)), code.texts(range(assignment + 1, span.stop))
    size = len(target)
    sums = value[: size + 1] == [*target, "+"] or value[-size - 1 :] == ["+", *target]
    fuses = bool(value) and "fma" in value[0] and value[-size - 2 :] == [",", *target, ")"]
    if not target or not (code[assignment].text in ("+=", "-=") or (code[assignment].text == "=" and (sums or fuses))):
        return False
    for at in reversed(range(scope.start, span.start)):
        if code[at].text == target[0] and (words := _type_before(code, at)):
            return not any(map(INTEGER_TYPE.fullmatch, words)) and not ("*" in words and size == 1)
    return True


def _type_before(code: Code, name: int) -> list[str]:
    """The end of the type, if this is where the name is declared."""
    at = name - 1
    while code[at].text in ("*", "&", "const", "__restrict__", "__restrict"):
        at -= 1
    starts = code[at - 1].kind == "word" or code[at - 1].text in ("(", ",", ";", "{", "}", "::")
    is_type = code[at].kind == "word" and code[at].text not in ("return", "else", "do") and starts
    return code.texts(range(at, name)) if is_type else []

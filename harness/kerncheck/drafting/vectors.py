"""Whether a kernel needs a size to be a whole number of vectors."""

from collections.abc import Iterator

from kerncheck.drafting.body import Body
from kerncheck.drafting.declarations import inside
from kerncheck.drafting.signature import Type

_VECTORS = {"float2", "float4", "int4", "uint4", "half2", "__half2", "__nv_bfloat162"}


def needs_whole_vectors(body: Body, size: str, takes_vectors: bool) -> bool:
    """`size` is as the source spells it. If the kernel's own pointers are to vectors, its sizes count those."""
    code = body.code
    if any(token.text == size and code[at + 1].text == "%" for at, token in enumerate(code.tokens)):
        return False  # it looks after the remainder
    is_cast = any(each.dtype is None or each.lanes > 1 for each in _casts(body))
    return is_cast or (bool(body.reached & _VECTORS) and not takes_vectors)


def _casts(body: Body) -> Iterator[Type]:
    helpers = (each for each in body.reader.found.functions if not each.is_kernel and each.short_name in body.reached)
    records = (each for name, each in body.reader.found.records.items() if name in body.reached)
    spans = [(each.code, each.body) for group in (helpers, records) for each in group]
    for code, span in [(body.code, range(len(body.code.tokens))), *spans]:
        for at in span:
            if code[at].text == "reinterpret_cast":
                yield body.reader.type(code, inside(code, at + 1))

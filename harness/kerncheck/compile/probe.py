"""C++ that follows the user's file, instantiates kernels, and writes their parameters' kinds into the PTX.

PTX alone shows a pointer and a 64-bit integer alike, and the symbol of an `extern "C"` kernel says nothing.
"""

import re
from collections.abc import Sequence

from kerncheck.compile.kernel import Parameter
from kerncheck.compile.names import qualified, split_name
from kerncheck.dtypes import SCALARS, DType

FILE = "<kernel name>"  # where the compilers place an error in the probe

_OVERLOAD = "kerncheck_overload"
_STRUCT, _POINTER, _SIGNED, _UNSIGNED = 1, 2, 3, 4
_SCALARS = dict(enumerate((dtype for dtype in SCALARS if dtype.is_floating or dtype is DType.BOOL), start=5))
_WIDTHS = ("char", "short", "int", "long", "long long")
_INTEGERS = (*_WIDTHS, *(f"unsigned {name}" for name in _WIDTHS), "signed char", "wchar_t", "char16_t", "char32_t")
_HEADERS = {
    "cuda_fp16.h": r"__half|__nv_half|\bhalf2?\b",
    "cuda_bf16.h": r"nv_bfloat16",
    "cuda_fp8.h": r"__nv_fp8",
    "cuda_fp4.h": r"__nv_fp4",
}
_VARIABLE = re.compile(r"^[^\n]*\.global[^\n]*\bkerncheck_((?:kinds|entry)_\d+)\b[^\n=]*=\s*([^;]*);\n", re.MULTILINE)
# A kernel's declaration, which precedes a variable that holds its address.
_PROTOTYPE = re.compile(r"^(?:\.\w+ )?\.entry ([\w$]+)\s*\([^()]*\)[^{};]*;\n", re.MULTILINE)

_DECLARATIONS = "\n".join(
    [
        *(f"struct {dtype.cuda};" for dtype in _SCALARS.values() if dtype.cuda.startswith("__")),
        "namespace kerncheck_probe {",
        "template <int N_> struct code_ { enum : char { value_ = N_ }; };",
        f"template <class T_, bool = __is_enum(T_)> struct kind_ : code_<{_STRUCT}> {{}};",
        "template <class T_> struct kind_<T_, true> : kind_<__underlying_type(T_)> {};",
        *(
            f"template <class T_> struct kind_<{pointer}, false> : code_<{_POINTER}> {{}};"
            for pointer in ("T_*", "T_* __restrict__", "T_&")
        ),
        *(
            f"template <> struct kind_<{name}> : code_<(({name})-1 < ({name})1 ? {_SIGNED} : {_UNSIGNED})> {{}};"
            for name in _INTEGERS
        ),
        *(f"template <> struct kind_<{dtype.cuda}> : code_<{code}> {{}};" for code, dtype in _SCALARS.items()),
        "template <class... A_> struct kinds_ { char codes_[sizeof...(A_) + 1] = {kind_<A_>::value_..., 127}; };",
        "template <class... A_> __host__ __device__ kinds_<A_...> kinds_of_(void (*)(A_...));",
        "}",
    ]
)


def type_headers(text: str) -> str:
    """The `#include` lines for the narrow floating types that `text` names."""
    return "".join(f"#include <{header}>\n" for header, names in _HEADERS.items() if re.search(names, text))


def declarations(namespace: str) -> str:
    """The probe's templates once more, for other generated code. `kind_<T>::value_` is a code for `of_kind`."""
    return _DECLARATIONS.replace("kerncheck_probe", namespace)


def probe(names: Sequence[str], *, with_symbols: bool) -> str:
    """The text to append, with the n-th name on line n. `with_symbols` is for a compiler that cannot tell those."""
    lines = ['#line 1 "<kerncheck>"', type_headers(" ".join(names)), _DECLARATIONS]
    for index, name in enumerate(names):
        kernel, own = address(name, index), []
        if (parameters := split_name(name)[1]) is not None:  # in the kernel's namespace, where its types are found
            typedef = f"typedef void (*{_OVERLOAD}_{index})({', '.join(parameters)});"
            own.append(f"namespace {qualified(name)[0]} {{ {typedef} }}")
        kinds = f"decltype(kerncheck_probe::kinds_of_({kernel}))"
        own.append(f'extern "C" {{ __device__ {kinds} kerncheck_kinds_{index} = {{}}; }}')
        if with_symbols:
            own.append(f'extern "C" {{ __device__ auto kerncheck_entry_{index} = {kernel}; }}')
        lines += [f'#line {index + 1} "{FILE}"\n{line}' for line in own]
    return "\n".join(lines) + "\n"


def address(name: str, index: int) -> str:
    """An expression for the kernel at that index, which is valid after the probe."""
    kernel, parameters = split_name(name)
    return f"&{kernel}" if parameters is None else f"({qualified(name)[0]}::{_OVERLOAD}_{index})&{kernel}"


def answers(ptx: str, count: int) -> tuple[str, list[str], list[list[int]]]:
    """The PTX without the probe, each kernel's symbol if it was asked for, and the codes of its parameters' kinds."""
    found = dict(_VARIABLE.findall(ptx))
    symbols = [found.get(f"entry_{index}", "") for index in range(count)]
    kinds = [list(map(int, re.findall(r"\d+", found[f"kinds_{index}"])))[:-1] for index in range(count)]
    ptx = _VARIABLE.sub("", ptx)
    held = set(re.findall(r"[\w$]+", " ".join(re.findall(r"(?m)^\.[^=\n]*=(.*_.*)", ptx))))  # by the user's variables
    unneeded = set(symbols) - held
    return _PROTOTYPE.sub(lambda match: "" if match[1] in unneeded else match[0], ptx), symbols, kinds


def of_kind(code: int, declared: Parameter) -> Parameter:
    if code == _STRUCT:
        return Parameter("struct", declared.size, align=declared.align)
    if code == _POINTER:
        return Parameter("pointer", declared.size)
    dtype = _SCALARS.get(code) or DType(f"{'int' if code == _SIGNED else 'uint'}{8 * declared.size}")
    return Parameter("scalar", declared.size, dtype)

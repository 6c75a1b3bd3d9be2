"""C++ that follows the user's file, instantiates one kernel, and writes its parameters' kinds into the PTX.

PTX alone shows a pointer and a 64-bit integer alike, and the symbol of an `extern "C"` kernel says nothing.
"""

import re

from kerncheck.compile.kernel import Parameter
from kerncheck.compile.names import qualified, split_name
from kerncheck.dtypes import DType

FILE = "<kernel name>"  # where the compilers place an error in the probe

_OVERLOAD = "kerncheck_overload"
_STRUCT, _POINTER, _SIGNED, _UNSIGNED = 1, 2, 3, 4
_SCALARS = dict(enumerate((dtype for dtype in DType if dtype.is_floating or dtype is DType.BOOL), start=5))
_WIDTHS = ("char", "short", "int", "long", "long long")
_INTEGERS = (*_WIDTHS, *(f"unsigned {name}" for name in _WIDTHS), "signed char", "wchar_t", "char16_t", "char32_t")
_HEADERS = {
    "cuda_fp16.h": r"__half|__nv_half|\bhalf2?\b",
    "cuda_bf16.h": r"nv_bfloat16",
    "cuda_fp8.h": r"__nv_fp8",
}
_VARIABLE = re.compile(r"^[^\n]*\.global[^\n]*\bkerncheck_(kinds|entry)\b[^\n=]*=\s*([^;]*);\n", re.MULTILINE)
# The kernel's declaration, which precedes `kerncheck_entry`.
_PROTOTYPE = re.compile(r"^(?:\.\w+ )?\.entry [\w$]+\s*\([^()]*\)[^{};]*;\n", re.MULTILINE)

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
    """The `#include` lines for the 16-bit and 8-bit floating types that `text` names."""
    return "".join(f"#include <{header}>\n" for header, names in _HEADERS.items() if re.search(names, text))


def declarations(namespace: str) -> str:
    """The probe's templates once more, for other generated code. `kind_<T>::value_` is a code for `of_kind`."""
    return _DECLARATIONS.replace("kerncheck_probe", namespace)


def probe(name: str, *, with_symbol: bool) -> str:
    """The text to append. `with_symbol` is for a compiler that has no other way to tell the kernel's symbol."""
    lines = [f'#line 1 "{FILE}"', type_headers(name), _DECLARATIONS, f'#line 1 "{FILE}"']
    if (parameters := split_name(name)[1]) is not None:  # in the kernel's namespace, where its types are found
        lines[-1] += f"\nnamespace {qualified(name)[0]} {{ typedef void (*{_OVERLOAD})({', '.join(parameters)}); }}"
    kernel = address(name)
    lines.append(f'extern "C" {{ __device__ decltype(kerncheck_probe::kinds_of_({kernel})) kerncheck_kinds = {{}}; }}')
    if with_symbol:
        lines.append(f'extern "C" {{ __device__ auto kerncheck_entry = {kernel}; }}')
    return "\n".join(lines) + "\n"


def address(name: str) -> str:
    """An expression for the kernel, which is valid after the probe."""
    kernel, parameters = split_name(name)
    return f"&{kernel}" if parameters is None else f"({qualified(name)[0]}::{_OVERLOAD})&{kernel}"


def symbol(ptx: str) -> str | None:
    """The symbol that a probe made `with_symbol` found."""
    return dict(_VARIABLE.findall(ptx)).get("entry")


def without_probe(ptx: str) -> str:
    return _PROTOTYPE.sub("", _VARIABLE.sub("", ptx), count=1) if symbol(ptx) else _VARIABLE.sub("", ptx)


def typed(ptx: str, declared: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    """The PTX's `declared` parameters, with the kinds that the probe found."""
    codes = [int(code) for code in re.findall(r"\d+", dict(_VARIABLE.findall(ptx))["kinds"])]
    return tuple(of_kind(code, parameter) for code, parameter in zip(codes[:-1], declared, strict=True))


def of_kind(code: int, declared: Parameter) -> Parameter:
    if code == _STRUCT:
        return Parameter("struct", declared.size, align=declared.align)
    if code == _POINTER:
        return Parameter("pointer", declared.size)
    dtype = _SCALARS.get(code) or DType(f"{'int' if code == _SIGNED else 'uint'}{8 * declared.size}")
    return Parameter("scalar", declared.size, dtype)

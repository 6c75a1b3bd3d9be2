"""Stand-ins, under NVRTC, for what nvcc's host headers and the standard library give device code."""

import math
import re
from collections.abc import Set

# The 64-bit types are `long long`, unlike glibc's, because NVIDIA's headers declare them so under NVRTC.
_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_SIZED_TYPES = {
    f"{letter}int{flavour}{bits}_t": f"{sign} {base}"
    for letter, sign in (("", "signed"), ("u", "unsigned"))
    for flavour in ("", "_least", "_fast")
    for bits, base in _WIDTHS.items()
} | {f"{u}int{role}_t": f"{'un' if u else ''}signed long long" for u in ("", "u") for role in ("ptr", "max")}
_TYPES = _SIZED_TYPES | {
    "uint": "unsigned int",
    "ushort": "unsigned short",
    "ulong": "unsigned long",
    "ssize_t": "long",
}

_FUNCTIONS = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs fdim floor fma "
    "fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf "
    "nearbyint nextafter pow remainder remquo rint round scalbln scalbn sin sinh sqrt tan tanh tgamma trunc"
)


def _range(name: str, bits: int, suffix: str = "") -> dict[str, str]:
    most = f"{2 ** (bits - 1) - 1}{suffix}"
    unsigned = f"{2**bits - 1}{'U' if bits >= 32 else ''}{suffix}"
    return {f"{name}_MAX": most, f"{name}_MIN": f"(-{most} - 1)", f"U{name}_MAX": unsigned}


def _floating(name: str, suffix: str, digits: int, exponent: int) -> dict[str, str]:
    values = {
        "MAX": math.ldexp(1 - 2.0**-digits, exponent),
        "MIN": 2.0 ** (2 - exponent),
        "TRUE_MIN": 2.0 ** (3 - exponent - digits),
        "EPSILON": 2.0 ** (1 - digits),
    }
    counts = {
        "MANT_DIG": digits,
        "MAX_EXP": exponent,
        "MIN_EXP": 3 - exponent,
        "DIG": int((digits - 1) * math.log10(2)),
    }
    return {f"{name}_{key}": f"{value!r}{suffix}" for key, value in values.items()} | {
        f"{name}_{key}": f"({count})" for key, count in counts.items()
    }


_CONSTANTS = {
    "E": math.e,
    "LOG2E": math.log2(math.e),
    "LOG10E": math.log10(math.e),
    "LN2": math.log(2),
    "LN10": math.log(10),
    "PI": math.pi,
    "PI_2": math.pi / 2,
    "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5),
}
_MACROS = {
    **{key: value for bits in (8, 16, 32) for key, value in _range(f"INT{bits}", bits).items()},
    **_range("INT64", 64, "LL"),
    **_range("INTPTR", 64, "LL"),
    **_range("SHRT", 16),
    **_range("INT", 32),
    **_range("LONG", 64, "L"),
    **_range("LLONG", 64, "LL"),
    **_floating("FLT", "f", 24, 128),
    **_floating("DBL", "", 53, 1024),
    **{f"M_{name}": repr(value) for name, value in _CONSTANTS.items()},
    "CHAR_BIT": "8",
    "SCHAR_MIN": "(-128)",
    "SCHAR_MAX": "127",
    "UCHAR_MAX": "255",
    "SIZE_MAX": f"{2**64 - 1}UL",
    "FLT_RADIX": "2",
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
    "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
    "HUGE_VALF": "__builtin_bit_cast(float, 0x7f800000)",
    "HUGE_VAL": "__builtin_bit_cast(double, 0x7ff0000000000000LL)",
    "INT32_C(x)": "x",
    "UINT32_C(x)": "x##U",
    "INT64_C(x)": "x##LL",
    "UINT64_C(x)": "x##ULL",
}


def prelude(without: Set[str] = frozenset()) -> str:
    """The text that goes before the user's file. It leaves the names in `without` to that file."""
    definitions = {name: f"typedef {base} {name};" for name, base in _TYPES.items()}
    definitions |= {name.partition("(")[0]: f"#define {name} {value}" for name, value in _MACROS.items()}
    return "".join(f"#ifndef {name}\n{text}\n#endif\n" for name, text in definitions.items() if name not in without)


def declared_in(code: str) -> frozenset[str]:
    """The prelude's names that `code` seems to declare for itself."""
    aliases = re.findall(r"\b(?:typedef\b[^;]*?|using\s+)\b(\w+)\s*[;=]", code)
    values = re.findall(r"\b(\w+)\s*(?:=(?!=)|\{)", code)
    return frozenset((_TYPES.keys() & aliases) | (_MACROS.keys() & values))


def _in_std(names: str, home: str = "") -> str:
    return "namespace std { " + " ".join(f"using {home}::{name};" for name in names.split()) + " }"


def _from_libcudacxx(header: str, names: str) -> str:
    # Not `using namespace`: a file's own `using namespace std` would then make sqrt and its like ambiguous.
    return f"#include <cuda/std/{header}>\n" + _in_std(names, "::cuda::std")


def _with(suffix: str, names: str) -> str:
    """Each of `names`, plain and with `suffix`."""
    return " ".join(f"{name} {name}{suffix}" for name in names.split())


_VALUE_TRAITS = (
    "alignment_of conjunction disjunction extent is_arithmetic is_array is_base_of is_class is_const is_constructible "
    "is_convertible is_empty is_enum is_floating_point is_integral is_invocable is_pointer is_reference is_same "
    "is_scalar is_signed is_standard_layout is_trivial is_trivially_copyable is_unsigned is_void is_volatile negation"
)
_TYPE_TRAITS = (
    "add_const add_pointer common_type conditional decay enable_if invoke_result make_signed make_unsigned "
    "remove_const remove_cv remove_extent remove_pointer remove_reference remove_volatile underlying_type"
)
_LIBCUDACXX = {
    "array": "array get",
    "bit": "bit_cast bit_ceil bit_floor bit_width countl_zero countr_zero has_single_bit popcount rotl rotr",
    "functional": "equal_to greater greater_equal less less_equal minus multiplies plus",
    "tuple": "get make_tuple tie tuple",
    "type_traits": f"{_with('_v', _VALUE_TRAITS)} {_with('_t', _TYPE_TRAITS)} "
    "bool_constant declval false_type integral_constant true_type void_t",
    "utility": "declval index_sequence integer_sequence make_index_sequence make_integer_sequence make_pair pair swap",
}
# For __half and its kin the host's library gives zeros, where libcu++ gives real limits. That bug must stay a bug.
_LIMITS = """#include <cuda/std/limits>
namespace std {
template <class T_, bool = __is_class(T_)> struct kerncheck_limits : ::cuda::std::numeric_limits<T_> {};
template <class T_> struct kerncheck_limits<T_, true> {
  static constexpr bool is_specialized = false, is_signed = false, is_integer = false, has_infinity = false;
  __device__ static constexpr T_ min() { return T_(); }
  __device__ static constexpr T_ max() { return T_(); }
  __device__ static constexpr T_ lowest() { return T_(); }
  __device__ static constexpr T_ epsilon() { return T_(); }
  __device__ static constexpr T_ infinity() { return T_(); }
  __device__ static constexpr T_ quiet_NaN() { return T_(); }
};
template <class T_> struct numeric_limits : kerncheck_limits<T_> {};
}"""
_ALGORITHM = """namespace std {
template <class T_> __device__ constexpr const T_& min(const T_& a, const T_& b) { return b < a ? b : a; }
template <class T_> __device__ constexpr const T_& max(const T_& a, const T_& b) { return a < b ? b : a; }
template <class T_> __device__ constexpr const T_& clamp(const T_& x, const T_& low, const T_& high) {
  return x < low ? low : high < x ? high : x;
}
}"""
# The rest of CUB launches kernels from the host. The loads come first: in CUDA 12, once the sorts have brought in
# Thrust's version, they would ask for its iterators, which are host code.
_CUB = (
    "block/block_load warp/warp_load block/block_adjacent_difference block/block_discontinuity block/block_exchange "
    "block/block_histogram block/block_merge_sort block/block_radix_rank block/block_radix_sort block/block_reduce "
    "block/block_scan block/block_shuffle block/block_store warp/warp_exchange warp/warp_merge_sort "
    "warp/warp_reduce warp/warp_scan warp/warp_store thread/thread_load thread/thread_operators thread/thread_reduce "
    "thread/thread_store util_math util_ptx util_type"
)
_C_HEADERS = {
    "assert": "",
    "float": "",
    "inttypes": _in_std(" ".join(_SIZED_TYPES)),
    "limits": "",
    "math": _in_std(f"{_with('f', _FUNCTIONS)} abs isfinite isinf isnan signbit"),
    "stdbool": "",
    "stddef": _in_std("size_t ptrdiff_t") + "\nnamespace std { using nullptr_t = decltype(nullptr); }",
    "stdint": _in_std(" ".join(_SIZED_TYPES) + " size_t"),
    "stdio": _in_std("printf size_t"),
    "stdlib": _in_std("abs labs llabs malloc free size_t"),
    "string": _in_std("memcpy memset size_t"),
}
_STAND_INS = {
    **{f"{name}.h": "" for name in _C_HEADERS},
    **{f"c{name}": text for name, text in _C_HEADERS.items()},
    **{header: _from_libcudacxx(header, names) for header, names in _LIBCUDACXX.items()},
    "algorithm": _ALGORITHM,
    "limits": _LIMITS,
    "initializer_list": "",
    "cub/cub.cuh": "\n".join(f"#include <cub/{part}.cuh>" for part in _CUB.split()),
    # Host interfaces that kernel files include out of habit. Code that really uses one goes to nvcc.
    **dict.fromkeys(("iostream", "string", "vector", "device_launch_parameters.h"), ""),
}
STAND_INS = {name: f"#pragma once\n{text}\n" for name, text in _STAND_INS.items()}
# What nvcc has included before a file's first line.
IMPLICIT = "".join(f"#include <{name}>\n" for name in ("cmath", "cstddef", "algorithm", "limits", "type_traits"))

"""Kernels that answer what only the compiler knows: a struct's layout, and the value of a C++ expression.

Each follows the user's file and takes `(long long* facts, unsigned char* image)`, both zeroed. It ends by setting the
first fact to 1.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kerncheck.compile import probe
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Kernel, Source
from kerncheck.compile.names import qualified, split_name
from kerncheck.errors import CompileError

FILE = "<arguments>"  # where the compilers place an error in a question
MARK = 1  # the byte that `members` writes
FACTS_A_MEMBER = 3  # its offset, its size and the probe's code for its kind

_KERNEL = "kerncheck_answer"
_HELPERS = """
namespace kerncheck_ask {
template <class T_> struct bare_ { using type_ = T_; };
template <class T_> struct bare_<const T_> : bare_<T_> {};
template <class T_> struct bare_<volatile T_> : bare_<T_> {};
template <class T_> struct bare_<const volatile T_> : bare_<T_> {};
template <class T_> struct bare_<T_&> : bare_<T_> {};
template <int I_, class T_, class... R_> struct nth_ : nth_<I_ - 1, R_...> {};
template <class T_, class... R_> struct nth_<0, T_, R_...> : bare_<T_> {};
template <int I_, class... A_> __host__ __device__ nth_<I_, A_...> parameter_(void (*)(A_...));
struct place_ { const volatile void* at_; };
template <class T_> __device__ void describe_(long long* facts_, const void* whole_, T_& member_) {
  facts_[0] = (const volatile char*)&member_ - (const volatile char*)whole_;
  facts_[1] = sizeof(T_);
  facts_[2] = kind_<typename bare_<T_>::type_>::value_;
}
__device__ inline void sizes_(long long* to_, long long x_) { to_[0] = x_, to_[1] = to_[2] = 1; }
__device__ inline void sizes_(long long* to_, dim3 of_) { to_[0] = of_.x, to_[1] = of_.y, to_[2] = of_.z; }
}
__device__ inline void* operator new(decltype(sizeof 0), kerncheck_ask::place_ place_) { return (void*)place_.at_; }
"""
# A `mark_` converts to anything but an aggregate, so a flat list of them fills nested structs and arrays too.
_MARKING = f"""
namespace kerncheck_ask {{
template <bool> struct only_ {{}};
template <> struct only_<true> {{ using type_ = int; }};
template <int> struct mark_ {{
  template <class T_, typename only_<!__is_aggregate(T_) || __is_empty(T_)>::type_ = 0>
  __device__ operator T_() const {{
    alignas(T_) unsigned char bytes_[sizeof(T_)] = {{}};
    int marked_ = __is_empty(T_) ? 0 : __is_class(T_) ? 1 : sizeof(T_);  // a class may have padding of its own
    for (int i_ = 0; i_ < marked_; ++i_) bytes_[i_] = {MARK};
    return *(T_*)bytes_;
  }}
}};
template <int... I_> struct list_ {{
  template <int... J_> using twice_ = list_<I_..., I_..., J_...>;
}};
template <int N_, bool = N_ % 2> struct marks_ {{ using type_ = typename marks_<N_ / 2>::type_::template twice_<>; }};
template <int N_> struct marks_<N_, true> {{ using type_ = typename marks_<N_ / 2>::type_::template twice_<0>; }};
template <> struct marks_<0, false> {{ using type_ = list_<>; }};
template <class T_, int... I_> __device__ auto takes_(list_<I_...>, int) -> decltype(T_{{mark_<I_>()...}}, char());
template <class T_, class L_> __device__ long takes_(L_, long);
template <class T_, int Low_, int High_> __device__ constexpr int most_() {{
  constexpr int middle_ = (Low_ + High_ + 1) / 2;
  if constexpr (Low_ == High_) return Low_;
  else if constexpr (sizeof(takes_<T_>(typename marks_<middle_>::type_(), 0)) == 1) return most_<T_, middle_, High_>();
  else return most_<T_, Low_, middle_ - 1>();
}}
template <class T_, int... I_> __device__ void fill_(void* image_, list_<I_...>) {{
  ::new (place_{{image_}}) T_{{mark_<I_>()...}};
}}
template <class T_> __device__ bool mark_members_(void* image_) {{
  if constexpr (__is_aggregate(T_)) fill_<T_>(image_, typename marks_<most_<T_, 0, sizeof(T_)>()>::type_());
  return __is_aggregate(T_) || __is_empty(T_);
}}
}}
"""


def sizes(source: Source, text: str, arch: str) -> Kernel:
    """Gives as facts the three sizes of an integer or a `dim3`."""

    def ask(each: str, index: int) -> str:
        return probe.type_headers(each) + _kernel([f"kerncheck_ask::sizes_(facts_ + 1, ({each}));"], index)

    return _build(source, arch, "", ask, text, source.sizes)


def layout(kernel: Kernel, position: int, paths: Sequence[str], given: Mapping[str, str], construct: bool) -> Kernel:
    """Describes the members of a parameter at `paths`, such as `.dims[1]`. The path of the whole is empty.

    The image is the parameter: value-initialised if `construct`, and then with the C++ expressions `given` by path.
    """
    lines = ["auto& value_ = *(kerncheck_type*)image_;"]
    lines += ["::new (kerncheck_ask::place_{image_}) kerncheck_type{};"] if construct else []
    for index, path in enumerate(paths):
        lines.append(f"kerncheck_ask::describe_(facts_ + {1 + FACTS_A_MEMBER * index}, image_, value_{path});")
    for path, text in given.items():
        kind = f"kerncheck_ask::bare_<decltype(value_{path})>::type_"
        lines.append(f"::new (kerncheck_ask::place_{{&value_{path}}}) {kind}({text});")
    opening = probe.type_headers(" ".join(given.values()))
    return _about_parameter(kernel, position, opening, lines, is_for_all=not given)


def members(kernel: Kernel, position: int) -> Kernel:
    """Marks the bytes of the image that a struct's members take. The one fact says whether that was possible."""
    lines = ["facts_[1] = kerncheck_ask::mark_members_<kerncheck_type>(image_);"]
    return _about_parameter(kernel, position, _MARKING, lines, is_for_all=True)


def _about_parameter(kernel: Kernel, position: int, opening: str, lines: Sequence[str], *, is_for_all: bool) -> Kernel:
    """`is_for_all` if the kernel's other instantiations are likely to be asked the same."""

    def ask(name: str, index: int) -> str:
        (bare, parameters), namespace = split_name(name), qualified(name)[0]
        text, address = probe.type_headers(name), f"&{bare}"
        if parameters is not None:  # in the kernel's namespace, where its types are found
            text += f"namespace {namespace} {{ typedef void (*kerncheck_asked_{index})({', '.join(parameters)}); }}\n"
            address = f"({namespace}::kerncheck_asked_{index}){address}"
        alias = f"using kerncheck_type = decltype(kerncheck_ask::parameter_<{position}>({address}))::type_;"
        return text + _kernel([alias, *lines], index)

    source = replace(kernel.source, compiler="nvcc" if kernel.compiler.startswith("nvcc") else "nvrtc")
    others = [name for name in source.kernels if is_for_all and qualified(name) == qualified(kernel.name)]
    return _build(source, kernel.arch, opening, ask, kernel.name, others)


def _kernel(lines: Sequence[str], index: int) -> str:
    heading = f'extern "C" __global__ void {_KERNEL}_{index}(long long* facts_, unsigned char* image_) {{'
    return "\n".join([heading, *lines, "facts_[0] = 1;", "}\n"])


def _build(
    source: Source, arch: str, opening: str, ask: Callable[[str, int], str], subject: str, subjects: Sequence[str]
) -> Kernel:
    """Asks about all the `subjects` in one compile or, if that fails, about `subject` alone."""

    def among(asked: Sequence[str]) -> Kernel:
        parts = [f'\n#line 1 "{FILE}"', probe.declarations("kerncheck_ask"), _HELPERS, opening]
        parts += [ask(each, index) for index, each in enumerate(asked)]
        names = tuple(f"{_KERNEL}_{index}" for index in range(len(asked)))
        return build(replace(source, appended="\n".join(parts), kernels=names), names[asked.index(subject)], arch)

    if len(subjects) > 1 and subject in subjects:
        with suppress(CompileError):
            return among(subjects)
    return among([subject])

"""Element types, usable without importing torch."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


class DType(StrEnum):
    """An element type. Its value is torch's name for it, but for a suffix."""

    size: int  # in bytes, of one element on its own: a 4-bit one takes a byte until it is packed
    cuda: str

    def __new__(cls, name: str, size: int = 0, cuda: str = "") -> DType:
        member = str.__new__(cls, name)
        member._value_, member.size, member.cuda = name, size, cuda
        return member

    FLOAT64 = "float64", 8, "double"
    FLOAT32 = "float32", 4, "float"
    FLOAT16 = "float16", 2, "__half"
    BFLOAT16 = "bfloat16", 2, "__nv_bfloat16"
    FLOAT8_E4M3 = "float8_e4m3fn", 1, "__nv_fp8_e4m3"
    FLOAT8_E5M2 = "float8_e5m2", 1, "__nv_fp8_e5m2"
    INT64 = "int64", 8, "int64_t"
    INT32 = "int32", 4, "int"
    INT16 = "int16", 2, "short"
    INT8 = "int8", 1, "signed char"
    UINT64 = "uint64", 8, "uint64_t"
    UINT32 = "uint32", 4, "unsigned int"
    UINT16 = "uint16", 2, "unsigned short"
    UINT8 = "uint8", 1, "unsigned char"
    BOOL = "bool", 1, "bool"
    FLOAT8_E8M0 = "float8_e8m0", 1, "__nv_fp8_e8m0"
    FLOAT4_E2M1 = "float4_e2m1", 1, "__nv_fp4_e2m1"
    INT4 = "int4", 1, "int4"
    UINT4 = "uint4", 1, "uint4"
    COMPLEX64 = "complex64", 8, "float2"
    COMPLEX128 = "complex128", 16, "double2"

    @property
    def is_floating(self) -> bool:
        return "float" in self.value

    @property
    def is_complex(self) -> bool:
        return "complex" in self.value

    @property
    def is_packed(self) -> bool:
        """Whether two elements go in a byte."""
        return self in PACKED

    @property
    def is_scalar(self) -> bool:
        """Whether a number can be passed or computed in it. The others are for tensors alone."""
        return self in SCALARS

    @property
    def held_as(self) -> DType:
        """The type in which kerncheck keeps its values. A complex number is a last dimension of two."""
        return _HELD_AS.get(self, self)

    @property
    def as_torch(self) -> torch.dtype:
        import torch

        dtype: torch.dtype = getattr(torch, _IN_TORCH.get(self, self.value))
        return dtype

    @staticmethod
    def parse(spelling: object) -> DType | None:
        """The type that `spelling` (`fp16`, `Half`, `torch.float16`, or a `torch.dtype`) names, if it names one."""
        return SPELLINGS.get(str(spelling).strip().lower().removeprefix("torch."))


PACKED = (DType.FLOAT4_E2M1, DType.INT4, DType.UINT4)
VECTOR_NAMES = (DType.INT4, DType.UINT4)  # CUDA has vector types of these names, so a word alone is no dtype
SCALARS: tuple[DType, ...] = tuple(
    dtype for dtype in DType if dtype not in (*PACKED, DType.FLOAT8_E8M0) and not dtype.is_complex
)

_IN_TORCH = {DType.FLOAT8_E8M0: "float8_e8m0fnu", DType.FLOAT4_E2M1: "float4_e2m1fn_x2"}
_HELD_AS = {DType.FLOAT4_E2M1: DType.FLOAT8_E4M3, DType.INT4: DType.INT8, DType.UINT4: DType.INT8}
_HELD_AS |= {DType.COMPLEX64: DType.FLOAT32, DType.COMPLEX128: DType.FLOAT64}
_ALIASES = {
    DType.FLOAT64: "fp64 f64 double",
    DType.FLOAT32: "fp32 f32 float",
    DType.FLOAT16: "fp16 f16 half",
    DType.BFLOAT16: "bf16",
    DType.FLOAT8_E4M3: "float8_e4m3 fp8_e4m3 fp8e4m3 e4m3 e4m3fn",
    DType.FLOAT8_E5M2: "fp8_e5m2 fp8e5m2 e5m2",
    DType.INT64: "i64 long",
    DType.INT32: "i32 int",
    DType.INT16: "i16 short",
    DType.INT8: "i8",
    DType.UINT64: "u64",
    DType.UINT32: "u32",
    DType.UINT16: "u16",
    DType.UINT8: "u8",
    DType.FLOAT8_E8M0: "float8_e8m0fnu fp8_e8m0",
    DType.FLOAT4_E2M1: "float4_e2m1fn fp4_e2m1",
}
SPELLINGS: dict[str, DType] = {
    spelling: dtype
    for dtype in DType
    if dtype not in VECTOR_NAMES
    for spelling in (dtype.value, *_ALIASES.get(dtype, "").split())
}

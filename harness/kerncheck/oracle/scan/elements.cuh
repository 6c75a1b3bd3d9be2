// How these kernels walk a tensor and read its elements. The types are in the order of `TYPES` in `kernels.py`.
#pragma once

using Word = unsigned long long;

__device__ long long first_index() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ long long stride() { return (long long)gridDim.x * blockDim.x; }

struct Half {
  using Bits = unsigned short;
  static __device__ double value(Bits bits) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
  }
};
struct Bfloat {
  using Bits = unsigned short;
  static __device__ double value(Bits bits) { return __uint_as_float(unsigned(bits) << 16); }
};
struct Single {
  using Bits = unsigned;
  static __device__ double value(Bits bits) { return __uint_as_float(bits); }
};
struct Double {
  using Bits = Word;
  static __device__ double value(Bits bits) { return __longlong_as_double(bits); }
};

struct Rounding {
  double tiny, eps;
  __device__ double half_ulp(double magnitude) const {
    const double binade = __longlong_as_double(__double_as_longlong(magnitude) & 0x7FFll << 52);
    return fmax(binade, tiny) * eps / 2;
  }
};

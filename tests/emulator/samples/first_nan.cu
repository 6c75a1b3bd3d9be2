// Ways of making an infinity or a NaN from a and b.
#define CASE(name) if (which == __LINE__)
#include <cuda_fp16.h>
extern "C" __global__ void k(const float* x, float* y, int which) {
  __shared__ float s[32];
  int t = threadIdx.x;
  float a = x[t], b = x[32 + t];
  CASE("quotient") { y[t] = a / b; }
  CASE("softmax") {
    s[t] = a * b; __syncwarp();
    y[t] = s[t] / s[t ^ 1];
  }
  CASE("masked") { float m = a > 0 ? -__int_as_float(0x7F800000) : a; y[t] = m - fmaxf(m, -__int_as_float(0x7F800000)); }
  CASE("dropped") {
    float d = a * a * a, r = 1 / (1 + d);
    y[t] = r + sqrtf(b);
  }
  CASE("guarded") {
    float q = a / (b + 4);
    y[t] = (b == -4 ? 0 : q) + sqrtf(b);
  }
  CASE("halves") { ((half2*)y)[t] = __floats2half2_rn(1, a) * __floats2half2_rn(2, b); }
  CASE("narrowed") { ((half2*)y)[t] = __floats2half2_rn(a, b); }
}

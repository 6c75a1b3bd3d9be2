// The errors that a noisy run adds to each of the reference's steps, with the bits that torch's ops give.

#include "elements.cuh"

// `Format.round`.
extern "C" __global__ void round_on_grid(double* out, const double* values, long long count, double tiny, double eps,
                                         double stretch, double shrink) {
  for (long long i = first_index(); i < count; i += stride()) {
    const double value = __dmul_rn(values[i], stretch);
    const double binade = __longlong_as_double(__double_as_longlong(value) & 0x7FFll << 52);
    const double ulp = __dmul_rn(fmin(fmax(binade, tiny), 0x1p1023), eps);
    out[i] = __dmul_rn(__dmul_rn(rint(value / ulp), ulp), shrink);
  }
}

// `Noise.scale`. Without `draws`, each value's own bits times `key` stand in for them.
extern "C" __global__ void scale(double* out, const double* values, long long count, const double* draws, Word key,
                                 double size) {
  for (long long i = first_index(); i < count; i += stride()) {
    const double value = values[i];
    const double draw = draws ? draws[i] : double((long long)(Word(__double_as_longlong(value)) * key)) * 0x1p-63;
    out[i] = __dmul_rn(__dadd_rn(__dmul_rn(draw, size), 1), value);
  }
}

// Takes `after` where both are finite, and else `before`.
extern "C" __global__ void if_finite(double* out, const double* after, long long count, const double* before) {
  for (long long i = first_index(); i < count; i += stride())
    out[i] = isfinite(after[i]) && isfinite(before[i]) ? after[i] : before[i];
}

#include <cuda_fp16.h>
namespace ops {
enum class Mode : short { plain, twice };
struct Shape { int dims[3]; bool flag = true; };
struct Divisor {
  Divisor() = default;
  __host__ __device__ explicit Divisor(int by) : by_(by), shift_(0) { while ((1 << shift_) < by) ++shift_; }
  __device__ int shift() const { return shift_; }
 private:
  int by_, shift_;
};
struct Empty {};
template <class T> struct Job {
  char tag; const T* __restrict__ x; double* out; T scale; Mode mode; Shape shape; float4 corner; Divisor divisor;
  const int limit = 7; Empty functor; Shape more[2];
};
template <class T> __global__ void show(int first, Job<T> job) {
  double all[] = {double(first), double(job.tag), job.x ? double(*job.x) : -1, double(job.scale), double(job.mode),
                  double(job.shape.dims[1]), double(job.shape.dims[2]), double(job.shape.flag), job.corner.z,
                  double(job.divisor.shift()), double(job.limit), double(job.more[1].dims[0])};
  for (int i = 0; i < 12; ++i) job.out[i] = all[i];
}
template <int Warps> struct Plan { static constexpr int threads = 32 * Warps; };
}

#ifdef __CUDACC_RTC__
#define HOST __device__
#else
#define HOST __host__
#endif
struct Hosted { HOST Hosted() : n(5) {} double* out; int n; };
__global__ void hosted(Hosted h) { h.out[0] = h.n; }

struct Inner { char c; float f; };
struct Padded { double* out; ops::Empty functor; __half h; Inner inner[2]; int n[100]; bool last; };
__global__ void padded(Padded p) { p.out[0] = p.last; }
__global__ void padded(double* out, int n) { out[0] = n; }

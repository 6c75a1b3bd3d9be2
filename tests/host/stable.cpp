// y = 2x through torch's stable interface, in right and wrong ways.
#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/macros.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

using torch::stable::Tensor;

void times(float by, const float* x, float* y, int n, cudaStream_t stream);

enum Way { plain, half_written, pooled_stream, empty_grid, refuses, uses_cublas };

Tensor twice(int64_t way, Tensor& input, std::optional<Tensor> bias, int64_t n) {
  STD_TORCH_CHECK(input.is_cuda() && !bias && way != refuses, "expected a CUDA tensor");
  const torch::stable::accelerator::DeviceGuard guard(torch::stable::accelerator::getCurrentDeviceIndex());
  Tensor x = torch::stable::contiguous(input), y = torch::stable::new_empty(x, x.sizes());
  void* stream;
  aoti_torch_get_current_cuda_stream(-1, &stream);
  if (way == pooled_stream) torch_get_cuda_stream_from_pool(false, 0, &stream);
  if (way == uses_cublas) torch_get_current_cuda_blas_handle(&stream);
  n = way == half_written ? n / 2 : way == empty_grid ? 0 : n;
  times(2, x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n, cudaStream_t(stream));
  STD_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

STABLE_TORCH_LIBRARY(kerncheck_stable, library) { library.def("twice(Tensor x) -> Tensor"); }

// y = 2x on torch's tensors, in right and wrong ways. It is host code alone, which compiles several times faster.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <torch/library.h>

void times(float by, const float* x, float* y, int n, cudaStream_t stream);

enum Way { plain, with_ops, not_contiguous, half_written, pooled_stream, waits_for_pool, empty_grid, refuses, kept_output,
           dangling, reads_value, reshapes, uses_allocator, returns_two };

std::vector<at::Tensor> twice(int64_t way, const at::Tensor& input, std::optional<at::Tensor> bias, std::optional<int64_t> n) {
  TORCH_CHECK(input.is_cuda() && !bias && n == input.numel() && way != refuses, "expected a CUDA tensor");
  const c10::DeviceGuard guard(input.device());
  at::Tensor x = way == not_contiguous ? input : input.contiguous();
  at::Tensor y = at::empty_like(x, at::MemoryFormat::Contiguous);
  c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  const float* from = x.data_ptr<float>();
  if (way == waits_for_pool) stream.synchronize();
  if (way == pooled_stream || way == waits_for_pool) stream = c10::cuda::getStreamFromPool();
  if (way == with_ops) x = x.to(at::kCUDA, at::kDouble).mul(4).to(at::kFloat), from = x.view({-1}).slice(0, 0).data_ptr<float>();
  if (way == dangling) from = x.clone().data_ptr<float>();
  if (way == reshapes) y.unsqueeze_(0);
  if (way == uses_allocator) c10::cuda::CUDACachingAllocator::get()->raw_alloc(4);
  if (way == kept_output) {
    static at::Tensor kept = y;
    y = kept;
  }
  const float by = way == reads_value ? x.new_full({}, 2).item<float>() : 2;
  times(by, from, y.data_ptr<float>(), way == half_written ? *n / 2 : way == empty_grid ? 0 : *n, stream);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  if (way == waits_for_pool) stream.synchronize();
  if (way == with_ops) y.div_(4);
  if (way == returns_two) return {y, y};
  return {y};
}

TORCH_LIBRARY(kerncheck_tests, library) { library.def("twice", &twice); }

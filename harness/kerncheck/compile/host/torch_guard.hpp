// Follows a file that uses torch. With no GPU, torch has no working way to guard a CUDA device or stream, so this lends
// it one for the length of a call. That one calls c10::cuda, and so the stand-in.
#undef TORCH_STABLE_ONLY  // these two would hide the header from a file that keeps to the stable ABI
#undef TORCH_TARGET_VERSION
#include <c10/cuda/impl/CUDAGuardImpl.h>

extern "C" __attribute__((visibility("default"))) void kerncheck_swap_guard() {
  static const c10::impl::DeviceGuardImplInterface* other = new c10::cuda::impl::CUDAGuardImpl();
  other = c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::DeviceType::CUDA)].exchange(other);
}

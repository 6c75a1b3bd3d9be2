// FlashInfer is headers alone, and leaves the choice of types to its caller.
#include <flashinfer/attention/default_prefill_params.cuh>
#include <flashinfer/attention/prefill.cuh>
#include <flashinfer/attention/variants.cuh>

using namespace flashinfer;

constexpr auto causal_prefill =
    SinglePrefillWithKVCacheDispatched<64, 64, PosEncodingMode::kNone, false, MaskMode::kCausal, false,
                                       DefaultAttention<false, false, false, false>,
                                       SinglePrefillParams<half, half, half>>;

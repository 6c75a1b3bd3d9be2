// FlashInfer is headers alone, and leaves the choice of types to its caller.
#include <flashinfer/attention/decode.cuh>
#include <flashinfer/attention/default_decode_params.cuh>
#include <flashinfer/attention/variants.cuh>

using namespace flashinfer;

constexpr auto paged_decode =
    BatchDecodeWithPagedKVCacheDispatched<64, PosEncodingMode::kNone, DefaultAttention<false, false, false, false>,
                                          BatchDecodeParams<half, half, half, int>>;

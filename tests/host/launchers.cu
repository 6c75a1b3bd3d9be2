// Many ways to compute y = 2x, right and wrong, in one launcher, so that the tests compile once.
#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cassert>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#define TOO_LARGE (CUDART_VERSION < 13000 ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue)

__constant__ float factor;
__device__ float kept;

__global__ void scale(const float* x, float* y, int n, float by) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = (by ? by : factor) * x[i];
}

__global__ void reversed_twice(const float* x, float* y, int n) {
  __shared__ float tile[128];
  if (threadIdx.x < n) tile[n - 1 - threadIdx.x] = x[n - 1 - threadIdx.x];
  if (threadIdx.x < n) y[threadIdx.x] = 2 * tile[threadIdx.x];
}

__global__ void mapped(const __grid_constant__ CUtensorMap map) {}

void times(float by, const float* x, float* y, int n, cudaStream_t s) { scale<<<(n + 63) / 64, 64, 0, s>>>(x, y, n, by); }

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

void order(cudaStream_t first, cudaStream_t second) {
  cudaEvent_t event;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, first);
  cudaStreamWaitEvent(second, event);
  cudaEventDestroy(event);
}

template <class Encode>
CUresult encode(Encode function, CUtensorMap* map, const float* x, unsigned box) {
  cuuint64_t size = 64;
  cuuint32_t step = 1;
  return function(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, (void*)x, &size, &size, &box, &step,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

enum Way {
  plain, launches_nothing, scratch, scratch_too_small, scratch_unwritten, scratch_freed_early, freed_twice, copy_too_long,
  fill_too_long, rows_copied, symbols, symbol_on_another_stream, statics_last, block_too_large, block_too_large_returned,
  block_too_large_exits, falls_back, shared_not_allowed, shared_allowed, shared_by_device, shared_of_hopper, properties,
  cluster, cluster_uneven, cluster_not_portable, maps, map_refused, throws, exits, asserts, returns_error, lacking,
  default_stream, keeps_the_stream, forked, fork_missing, join_missing, halves, halves_overlap, pipeline_unordered, host_waits,
  memset_on_default, freed_on_another_stream, pinned, pinned_read_early, pinned_overwritten, managed, own_graph,
  own_graph_unjoined, mallocs, stack_copied, skips_the_capture, caches_a_value, reads_device_memory,
  staged, staged_unawaited, symbol_once, symbol_each_call, cleared_aside, copy_overlaps, heap_copied, pooled, barrier_missing,
};

cudaError_t twice(Way way, const float* x, float* y, int n, cudaStream_t s) {
  const size_t bytes = n * sizeof(float);
  const float two = 2;
  const int half = n / 2;
  float* t = nullptr;
  switch (way) {
    case plain: times(2, x, y, n, s); break;
    case launches_nothing: break;
    case barrier_missing: reversed_twice<<<1, 128, 0, s>>>(x, y, n); break;
    case scratch: case scratch_too_small: case scratch_unwritten: case scratch_freed_early: case freed_twice:
      cudaMallocAsync(&t, way == scratch_too_small ? bytes - 4 : bytes, s);
      if (way != scratch_unwritten) times(4, x, t, n, s);
      if (way == scratch_freed_early || way == freed_twice) cudaFreeAsync(t, s);
      if (way != freed_twice) times(0.5f, t, y, n, s);
      cudaFreeAsync(t, s);
      break;
    case copy_too_long: cudaMemcpyAsync(y, x, bytes + 4, cudaMemcpyDeviceToDevice, s); break;
    case fill_too_long: cudaMemsetAsync(y + 1, 0, bytes, s); break;
    case rows_copied: {
      size_t pitch;
      cudaMallocPitch(&t, &pitch, bytes / 2, 2);
      cudaMemcpy2DAsync(t, pitch, x, bytes / 2, bytes / 2, 2, cudaMemcpyDefault, s);
      times(2, t, y, half, s);
      times(2, t + pitch / 4, y + half, half, s);
      cudaFree(t);
      break;
    }
    case symbols: {
      float back = 0;
      cudaMemcpyToSymbol(kept, &two, 4);
      cudaMemcpyFromSymbol(&back, kept, 4);
      cudaMemcpyToSymbolAsync(factor, &back, 4, 0, cudaMemcpyHostToDevice, s);
      times(0, x, y, n, s);
      break;
    }
    case symbol_on_another_stream:
      cudaMemcpyToSymbolAsync(factor, &two, 4, 0, cudaMemcpyHostToDevice, 0);
      times(0, x, y, n, s);
      break;
    case statics_last: {
      static int calls = 0;
      static float* workspace = nullptr;
      if (!workspace) cudaMalloc(&workspace, 4096);
      times(calls++ ? 3 : 2, x, workspace, n, s);
      times(1, workspace, y, n, s);
      break;
    }
    case block_too_large: case block_too_large_returned: case block_too_large_exits: case falls_back:
      scale<<<1, 2048, 0, s>>>(x, y, n, 2);
      if (way == block_too_large_returned) return cudaGetLastError();
      if (way == block_too_large_exits && cudaPeekAtLastError()) exit(1);
      if (way == block_too_large || cudaGetLastError() == TOO_LARGE) times(2, x, y, n, s);
      break;
    case shared_not_allowed: case shared_allowed: case shared_by_device: case shared_of_hopper: {
      int shared = way == shared_of_hopper ? 200 << 10 : 64 << 10;
      if (way == shared_by_device) cudaDeviceGetAttribute(&shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
      cudaFuncSetAttribute(scale, cudaFuncAttributeMaxDynamicSharedMemorySize, way == shared_not_allowed ? 0 : shared);
      scale<<<1, 256, shared, s>>>(x, y, n, 2);
      break;
    }
    case properties: {
      cudaDeviceProp device;
      cudaFuncAttributes kernel;
      cudaPointerAttributes pointer;
      int resident, grid, block;
      cudaGetDeviceProperties(&device, 0);
      cudaFuncGetAttributes(&kernel, scale);
      cudaPointerGetAttributes(&pointer, x);
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, scale, 256, 0);
      cudaOccupancyMaxPotentialBlockSize(&grid, &block, scale);
      assert(device.major == 9 && device.multiProcessorCount == 132 && device.maxThreadsDim[2] == 64);
      assert(device.sharedMemPerBlockOptin == 227 << 10 && kernel.binaryVersion == 90 && kernel.numRegs > 0);
      assert(pointer.type == cudaMemoryTypeDevice && resident == 8 && block == 1024 && grid == 264);
      assert(cudaSetDevice(1) == cudaErrorInvalidDevice && cudaGetLastError() && !cudaGetLastError());
      times(2, x, y, n, s);
      break;
    }
    case cluster: case cluster_uneven: case cluster_not_portable: {
      cudaLaunchAttribute attributes[2] = {};
      attributes[0].id = cudaLaunchAttributePriority;
      attributes[1].id = cudaLaunchAttributeClusterDimension;
      attributes[1].val.clusterDim = {way == cluster ? 2u : way == cluster_uneven ? 3u : 16u, 1, 1};
      cudaLaunchConfig_t config = {16, 32, 0, s, attributes, 2};
      return cudaLaunchKernelEx(&config, scale, x, y, n, two);
    }
    case maps: case map_refused: {
      CUtensorMap map;
      decltype(&cuTensorMapEncodeTiled) asked, loaded;
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&asked, 12000, cudaEnableDefault);
      loaded = (decltype(loaded))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled");
      assert(encode(cuTensorMapEncodeTiled, &map, x, 3) == CUDA_ERROR_INVALID_VALUE && !encode(loaded, &map, x, 4));
      encode(asked, &map, x, way == maps ? 8 : 512);
      mapped<<<1, 1, 0, s>>>(map);
      times(2, x, y, n, s);
      break;
    }
    case throws: throw std::invalid_argument("expected CUDA tensors");
    case exits: exit(3);
    case asserts: assert(n < 0);
    case returns_error: return cudaErrorNotSupported;
    case lacking: return cudaDeviceEnablePeerAccess(1, 0);
    case default_stream: times(2, x, y, n, 0); break;
    case keeps_the_stream: {
      static cudaStream_t first = s;
      times(2, x, y, n, first);
      break;
    }
    case forked: case fork_missing: case join_missing: case host_waits: {
      cudaStream_t side = new_stream();
      if (way == host_waits) cudaStreamSynchronize(s);
      else if (way != fork_missing) order(s, side);
      times(2, x, y, n, side);
      if (way == host_waits) cudaStreamSynchronize(side);
      else if (way != join_missing) order(side, s);
      cudaStreamDestroy(side);
      break;
    }
    case halves: case halves_overlap: case pipeline_unordered: {
      static cudaStream_t side = new_stream();
      order(s, side);
      times(way == pipeline_unordered ? 4 : 2, x, y, way == halves ? half : way == halves_overlap ? half + 1 : n, side);
      if (way == pipeline_unordered) times(0.5f, y, y, n, s);
      else times(2, x + half, y + half, n - half, s);
      order(side, s);
      break;
    }
    case memset_on_default: case freed_on_another_stream:
      cudaMalloc(&t, bytes);
      if (way == memset_on_default) cudaMemset(t, 0, bytes);
      times(4, x, t, n, s);
      times(0.5f, t, y, n, s);
      cudaFreeAsync(t, way == memset_on_default ? s : 0);
      break;
    case pinned: case pinned_read_early: case pinned_overwritten:
      cudaMallocHost(&t, bytes);
      cudaMemcpyAsync(t, x, bytes, cudaMemcpyDeviceToHost, s);
      if (way == pinned_read_early) {
        std::vector<float> early(t, t + n);
        cudaStreamSynchronize(s);
        for (int i = 0; i < n; ++i) t[i] = early[i];
      }
      cudaStreamSynchronize(s);
      for (int i = 0; i < n; ++i) t[i] *= 2;
      cudaMemcpyAsync(y, t, bytes, cudaMemcpyHostToDevice, s);
      if (way == pinned_overwritten) t[0] = 7;
      cudaFreeHost(t);
      break;
    case managed:
      cudaMallocManaged(&t, bytes);
      times(1, x, t, n, s);
      cudaDeviceSynchronize();
      for (int i = 0; i < n; ++i) t[i] *= 4;
      times(0.5f, t, y, n, s);
      cudaFree(t);
      break;
    case own_graph: case own_graph_unjoined: {
      static cudaStream_t origin = new_stream(), side = new_stream();
      cudaGraph_t graph;
      cudaGraphExec_t ready;
      cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal);
      order(origin, side);
      times(4, x, y, n, side);
      if (way == own_graph) order(side, origin);
      times(0.5f, y, y, n, origin);
      if (cudaError_t error = cudaStreamEndCapture(origin, &graph)) return error;
      cudaGraphInstantiate(&ready, graph);
      cudaGraphLaunch(ready, s);
      cudaGraphExecDestroy(ready);
      cudaGraphDestroy(graph);
      break;
    }
    case mallocs:
      if (cudaError_t error = cudaMalloc(&t, bytes)) return error;
      times(2, x, y, n, s);
      return cudaFree(t);
    case stack_copied:
      cudaMemcpyToSymbolAsync(factor, &two, 4, 0, cudaMemcpyHostToDevice, s);
      times(0, x, y, n, s);
      break;
    case skips_the_capture: case caches_a_value: {
      cudaStreamCaptureStatus capturing;
      cudaStreamIsCapturing(s, &capturing);
      static float* stale = nullptr;
      if (!stale) cudaMalloc(&stale, 4096);
      if (!capturing) times(1, x, stale, n, s);
      times(2, way == caches_a_value ? stale : x, y, n, capturing && way == skips_the_capture ? 0 : s);
      break;
    }
    case staged: case staged_unawaited: {
      static struct { float* y; float by; int calls; } *staging;
      static float* device;
      static cudaEvent_t copied;
      if (!staging) cudaMallocHost(&staging, 16), cudaMalloc(&device, 16), cudaEventCreate(&copied);
      if (way == staged) cudaEventSynchronize(copied);
      *staging = {y, 2, staging->calls + 1};
      cudaMemcpyAsync(device, staging, 16, cudaMemcpyHostToDevice, s);
      cudaEventRecord(copied, s);
      times(2, x, y, n, s);
      break;
    }
    case symbol_once: case symbol_each_call: {
      static bool is_set = false;
      if (!is_set || way == symbol_each_call) cudaMemcpyToSymbol(factor, &two, 4);
      is_set = true;
      times(0, x, y, n, s);
      break;
    }
    case cleared_aside: {
      static cudaStream_t side = new_stream();
      static float* workspace;
      if (!workspace) cudaMalloc(&workspace, 4096);
      times(4, x, workspace, n, s);
      times(0.5f, workspace, y, n, s);
      order(s, side);
      cudaMemsetAsync(workspace, 0, 4096, side);
      break;
    }
    case copy_overlaps: cudaMemcpyAsync(y + 1, y, bytes - 4, cudaMemcpyDeviceToDevice, s); break;
    case heap_copied: {
      static std::vector<float> factors = {2};
      cudaMemcpyToSymbolAsync(factor, factors.data(), 4, 0, cudaMemcpyHostToDevice, s);
      times(0, x, y, n, s);
      break;
    }
    case pooled: {
      cudaMemPool_t pool;
      cudaStreamCaptureStatus capturing;
      unsigned long long number = 0, threshold = ~0ull;
      cudaStreamGetCaptureInfo(s, &capturing, &number);
      assert(bool(capturing) == bool(number));
      cudaDeviceGetDefaultMemPool(&pool, 0);
      if (!capturing) cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold);
      cudaMallocFromPoolAsync(&t, bytes, pool, s);
      times(4, x, t, n, s);
      times(0.5f, t, y, n, s);
      return cudaFreeAsync(t, s);
    }
    case reads_device_memory: times(x[0] ? 2 : 2.0001f, x, y, n, s); break;
  }
  return cudaSuccess;
}

// The code that makes the call follows this file, and has names like these.
#define T float
#define A 4
#define count 8

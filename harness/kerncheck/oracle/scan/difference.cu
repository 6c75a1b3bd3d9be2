#include "elements.cuh"

template <typename Part>
__device__ bool differ(const void* one, const void* other, long long size) {
  Part bits = 0;
#pragma unroll 4
  for (long long i = first_index(); i < size / sizeof(Part); i += stride())
    bits |= ((const Part*)one)[i] ^ ((const Part*)other)[i];
  return bits;
}

// Sets flags[slot] if two runs of `size` bytes differ.
extern "C" __global__ void difference(const void* one, const void* other, long long size, int* flags, int slot) {
  const Word alignment = Word(one) | Word(other) | size;
  const bool found = alignment % 8 == 0   ? differ<Word>(one, other, size)
                     : alignment % 2 == 0 ? differ<unsigned short>(one, other, size)
                                          : differ<unsigned char>(one, other, size);
  if (__any_sync(~0u, found) && threadIdx.x % 32 == 0) atomicOr(flags + slot, 1);
}

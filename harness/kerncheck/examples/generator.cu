// `Stream.words` and `Words.bell` of generator.py in one pass, with the same bits.

using Word = unsigned long long;

constexpr int CELL_BITS = 12, FRACTION_BITS = 40, SPARE_BITS = 64 - CELL_BITS - FRACTION_BITS;

// One thread an element, from element `start` of the sequence. `cells` holds the cells' starts, and then their slopes.
extern "C" __global__ void draw(Word* words, double* bell, long long count, long long start, Word key, const double* cells) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  Word word = Word(start + i) * 0x9E3779B97F4A7C15ull + key;
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ull;
  word = (word ^ word >> 27) * 0x94D049BB133111EBull;
  words[i] = word ^= word >> 31;
  const int cell = word >> (64 - CELL_BITS);
  const double place = word >> SPARE_BITS & ((1ull << FRACTION_BITS) - 1);
  bell[i] = __dadd_rn(__dmul_rn(place, cells[(1 << CELL_BITS) + cell]), cells[cell]);  // never one fused step
}

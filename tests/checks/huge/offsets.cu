// Doubles each element, one block a row. `Offset` is the type in which a row's place is worked out.
template <typename Offset>
__global__ void twice(const unsigned char* x, unsigned char* y, int cols) {
  const Offset start = static_cast<Offset>(static_cast<long long>(blockIdx.x) * cols);
  for (int col = threadIdx.x; col < cols; col += blockDim.x) {
    y[start + col] = 2 * x[start + col];
  }
}

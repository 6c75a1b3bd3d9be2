name: flashinfer_paged_decode
params: {b: {min: 1, max: 4}, kv_heads: [1, 2], group: [1, 4, 8], page: [1, 5, 16], pages: {min: 1, max: 12}}
inputs: {q: {shape: [b, kv_heads * group, 64], dtype: half}, k: &cache {shape: [b * pages, page, kv_heads, 64], dtype: half},
  v: *cache, order: {shape: [b * pages]}, ids: {from: order.argsort(), dtype: int32}, rows: {from: torch.arange(b), dtype: int32},
  used: {shape: [b], dtype: int32, range: [1, pages]}, starts: {from: "F.pad(used.cumsum(0), (1, 0))", dtype: int32},
  last: {shape: [b], dtype: int32, range: [1, page]}, zeros: {from: 0 * used, dtype: int32}}
outputs: {o: {shape: [b, kv_heads * group, 64], dtype: half}}
target: {cuda: decode.cu, call: paged_decode, options: [-I../.sources/flashinfer/include, -I../.sources/flashinfer/cccl/libcudacxx/include],
  args: [{struct: {q: q, o: o, padded_batch_size: b, num_qo_heads: kv_heads * group, q_stride_n: q.stride(0), q_stride_h: 64, window_left: -1,
  sm_scale: 0.125, request_indices: rows, kv_tile_indices: zeros, kv_chunk_size_ptr: zeros, paged_kv: {struct: {
    page_size: page, num_heads: kv_heads, head_dim: 64, batch_size: b, k_data: k, v_data: v, indices: ids, indptr: starts,
    last_page_len: last, stride_page: k.stride(0), stride_n: k.stride(1), stride_h: 64,
    v_stride_page: v.stride(0), v_stride_n: v.stride(1), v_stride_h: 64}}}}, null, null, false, stream]}
archs: [sm_90]
reference: {python: "attention.py:paged_decode"}
---
name: flashinfer_prefill
params: {queries: {min: 1, max: 150}, past: {min: 0, max: 600}, kv_heads: [1, 2], group: [1, 3], split: [false, true]}
let: {heads: kv_heads * group, keys: past + queries}
inputs: {q: {shape: [queries, heads, 64], dtype: half}, k: &cache {shape: [keys, kv_heads, 64], dtype: half}, v: *cache}
outputs: {o: {shape: [queries, heads, 64], dtype: half}}
workspace: {partial: {shape: [4, queries, heads, 66], dtype: half, when: split}}
target: {cuda: prefill.cu, call: causal_prefill, options: [-I../.sources/flashinfer/include, -I../.sources/flashinfer/cccl/libcudacxx/include],
  args: [{struct: {q: q, k: k, v: v, o: o, qo_len: queries, kv_len: keys, num_qo_heads: heads, num_kv_heads: kv_heads,
    group_size: group, head_dim: 64, window_left: -1, sm_scale: 0.125, q_stride_n: q.stride(0), q_stride_h: 64,
    k_stride_n: k.stride(0), k_stride_h: 64, v_stride_n: v.stride(0), v_stride_h: 64}}, partial, stream]}
archs: [sm_90]
reference: {python: "attention.py:causal"}
known:
  - {kind: race, when: queries * group <= 16, reason: One warp stages the output over partial sums that the others still read and then drop}

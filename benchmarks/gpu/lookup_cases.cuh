// One table in HBM, at batches from 1 to 65,536.
#pragma once

#include "gpu/results.cuh"

namespace bench {

/// `Out` is the type that PyTorch's operator writes for such a table. Bags of one id are gathered.
template <class P, class Out>
void measure_lookups(const stopwatch& watch, std::size_t dim, results& list) {
  const std::vector<std::size_t> batches =
      list.is_small() ? std::vector<std::size_t>{1, 16} : std::vector<std::size_t>{1, 16, 256, 4096, 65536};
  const es::matrix_source source = generated_rows<P>(list.is_small() ? 1 << 16 : large_table_bytes, dim);
  es::reader on_gpu = gpu_table<P>(source).reader({.stream = watch.stream()});
  es::reader on_cpu = cpu_table<P>(source).reader();
  const id_array ids(uniform_ids(source.rows, batches.back() * 100));
  const device_vector<Out> out(batches.back() * dim);

  for (const std::size_t bag : {1U, 20U, 100U}) {
    for (const std::size_t bags : batches) {
      list.attempt(es::detail::concat(P::name(), " dim ", dim, ", ", bags, " bags of ", bag), [&] {
        const even_batches batch(ids, bags, bag);
        const timing measured = watch.replay(batch.count(), [&](std::size_t call) {
          bag == 1 ? on_gpu.gather_async(batch.on_device(call).ids, out.span(0, bags * dim))
                   : on_gpu.pool_async(batch.on_device(call), es::sum, out.span(0, bags * dim));
        });
        on_gpu.wait();

        std::vector<Out> expected(bags * dim);
        const es::bag_batch last = batch.on_host(batch.count() - 1);
        bag == 1 ? on_cpu.gather(last.ids(), expected) : on_cpu.pool(last, es::sum, expected);
        expect_same_bits(out, expected);
        list.add({"lookup", P::name(), source.rows, dim, bags, bag, es::detail::plain_precision_of<Out>::name()},
                 bytes_moved<P>(bags * bag, bags, dim, sizeof(Out)), measured);
      });
    }
  }
}

}  // namespace bench

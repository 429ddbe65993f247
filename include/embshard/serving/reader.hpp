// The handle through which one thread or stream looks up a table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "embshard/core/device_batch.hpp"
#include "embshard/serving/miss_rules.hpp"
#include "embshard/serving/prefetch.hpp"
#include "embshard/serving/reader_options.hpp"

namespace embshard {

namespace detail {

class fallback_rules;
class model_reader;
enum class reduction : std::uint8_t;

}  // namespace detail

class model_table;

/// Looks up one table, and owns all the scratch for it. Use one for each thread or stream.
///
/// It keeps the table's rows alive, and its type says nothing of precision, tiers or CUDA, so any source
/// file can use it. A lookup throws `error` for bad ids, offsets or sizes and for failed reads. The output
/// is then unspecified, and the reader stays usable. It must outlive any graph that captured it.
class reader {
 public:
  /// Call `reader()` on a table, or `table_reader()` on a `live_collection`, to get one.
  explicit reader(std::unique_ptr<detail::model_reader> state);
  /// Takes over the state of `other`, which can then only be assigned to or destroyed.
  reader(reader&& other) noexcept;
  reader& operator=(reader&& other) noexcept;
  ~reader();

  /// Pools each bag into one row of `out`, which is `[bags, dim]` and must not overlap an input.
  lookup_result pool(const bag_batch& bags, pooling mode, host_output out, const id_rules& rules = {},
                     const miss_rules& misses = {});

  /// Decodes the row of each id into `out`, which is `[ids, dim]`. Skipped ids give zeros.
  lookup_result gather(index_span ids, host_output out, const id_rules& rules = {}, const miss_rules& misses = {});

  /// Copies the row of each id into `out` as it is stored, for decoding elsewhere. `out` holds
  /// `encoded_bytes<P>(ids.size(), dim, layout)`. Skipped ids give zero bytes.
  lookup_result gather_encoded(index_span ids, std::span<std::byte> out, row_layout layout = {},
                               const id_rules& rules = {}, const miss_rules& misses = {});

  /// Checks and copies a batch, starts reading its rows from storages, and returns. Any number may be pending, and be
  /// consumed in any order. What a pruning map views must outlive the handle.
  [[nodiscard]] prefetched prefetch(const bag_batch& bags, const id_rules& rules = {});

  /// The same for ids of two dimensions, each row of which is a bag. For a later `gather`, pass `index_span(rows)`.
  template <detail::index_matrix Matrix>
  [[nodiscard]] prefetched prefetch(const Matrix& rows, const id_rules& rules = {}) {
    return prefetch(bag_batch(rows), rules);
  }

  /// Starts reading the rows of `ids` for a later `gather` or `gather_encoded`.
  [[nodiscard]] prefetched prefetch(index_span ids, const id_rules& rules = {});

  /// Pools a prefetched batch into `out`. The batch is consumed even if this throws.
  lookup_result pool(prefetched batch, pooling mode, host_output out, const miss_rules& misses = {});

  /// Consumes ids that were prefetched without bags, and decodes their rows into `out`.
  lookup_result gather(prefetched batch, host_output out, const miss_rules& misses = {});

  /// Consumes ids that were prefetched without bags, and copies their rows into `out` as they are stored.
  lookup_result gather_encoded(prefetched batch, std::span<std::byte> out, row_layout layout = {},
                               const miss_rules& misses = {});

  /// Reads the rows of `ids` into the table's caches, which treat them as often used. List the hottest first:
  /// where there is no room for all, the earlier stay.
  lookup_result warm(index_span ids, const id_rules& rules = {});

  /// Makes an idle reader of a `live_collection` release a fetched batch and a model that has been replaced, and moves
  /// its graphs on to the current version, as any lookup does. Returns that version.
  std::uint64_t refresh();

  /// Returns the system interface that this reader's reads of files go through, or nothing if it reads none.
  [[nodiscard]] std::optional<read_path> path() const;

  /// Sends this reader's work to `stream` from now on, in place of `reader_options::stream`. That costs nothing, so it
  /// can come before each call. The stream may be being captured, and must last until another is chosen. Outside a
  /// graph, calls still run in their order.
  reader& on(cuda_stream stream);

  /// Pools into device memory, for a reader on a GPU. The inputs are free again on return; `out` is ready in stream
  /// order.
  lookup_result pool_async(const bag_batch& bags, pooling mode, device_output out, const id_rules& rules = {},
                           const miss_rules& misses = {});

  /// Gathers into device memory, on the terms of `pool_async`.
  lookup_result gather_async(index_span ids, device_output out, const id_rules& rules = {},
                             const miss_rules& misses = {});

  /// Pools a prefetched batch into device memory, and consumes it. `out` is ready in stream order.
  lookup_result pool_async(prefetched batch, pooling mode, device_output out, const miss_rules& misses = {});

  /// Consumes ids that were prefetched without bags, and gathers their rows into device memory.
  lookup_result gather_async(prefetched batch, device_output out, const miss_rules& misses = {});

  /// Pools a batch in device memory, which must stay as it is until the lookup has run. Bad ids and offsets show at
  /// the next `wait`. If the GPU can read every row, this waits for nothing and can be captured in a graph.
  lookup_result pool_async(const device_bag_batch& bags, pooling mode, device_output out,
                           const device_id_rules& rules = {});

  /// Gathers ids in device memory, on the terms of `pool_async` for a batch there.
  lookup_result gather_async(device_index_span ids, device_output out, const device_id_rules& rules = {});

  /// Reads a batch's rows into this reader's pinned staging for a later `decode_async`, and sends them to the GPU on
  /// `stream`, which may be a side stream. They stay until the reader's next batch, whatever any cache evicts.
  lookup_result fetch(const bag_batch& bags, cuda_stream stream, const id_rules& rules = {});

  /// Reads and sends the rows of `ids` for a later gather by `decode_async`.
  lookup_result fetch(index_span ids, cuda_stream stream, const id_rules& rules = {});

  /// Pools the bags of the last `fetch` on the reader's stream. It can be captured in a graph, each launch of which
  /// pools the batch that was fetched last. All later batches must then have the same number of bags, and up to
  /// `max_ids` ids.
  void decode_async(pooling mode, device_output out);

  /// Decodes the rows that were fetched without bags into `out`, on the reader's stream.
  void decode_async(device_output out);

  /// Waits for this reader's asynchronous lookups. Throws for the first fault that the GPU has found since the last
  /// wait, and otherwise returns what it has counted. A lookup into host memory is a wait too.
  lookup_result wait();

 private:
  friend class model_table;

  /// Makes these apply wherever a call leaves its own at the default.
  void fall_back_on(const id_rules& rules, std::span<const float> default_row);
  /// Returns `given`, or with fallbacks a copy that is valid until the next call.
  template <class Rules>
  const Rules& completed(const Rules& given);

  lookup_result run(const bag_batch& bags, detail::reduction op, const detail::output_matrix& out,
                    const id_rules& rules, const miss_rules& misses);

  lookup_result run(const device_bag_batch& bags, detail::reduction op, const detail::output_matrix& out,
                    const device_id_rules& rules);

  lookup_result consume(prefetched batch, detail::reduction op, const detail::output_matrix& out,
                        const miss_rules& misses);

  lookup_result fetch(const bag_batch& bags, detail::reduction op, cuda_stream stream, const id_rules& rules);

  std::unique_ptr<detail::model_reader> state_;
  std::unique_ptr<detail::fallback_rules> fallbacks_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/reader.ipp"
#endif

// What does a reader's work, on the CPU or on a GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>

#include "embshard/core/range.hpp"
#include "embshard/detail/base/device_lookup.hpp"
#include "embshard/serving/miss_rules.hpp"

namespace embshard::detail {

class host_staging;

/// How a lookup comes by the rows that are in storages.
struct fetch_terms {
  const miss_rules& misses;
  host_staging* prefetched = nullptr;  ///< Where they are already on their way to, if anywhere.
  /// The positions, in order, whose ids a virtual table lacks, if there is a default row.
  std::span<const std::size_t> defaulted = {};
  bool adds_to_mask =
      false;  ///< For a collection, which has checked the rules and cleared the mask for all its tables.

  [[nodiscard]] std::span<const std::size_t> defaulted_in(index_range positions) const {
    return {std::lower_bound(defaulted.begin(), defaulted.end(), positions.begin),
            std::lower_bound(defaulted.begin(), defaulted.end(), positions.end)};
  }
};

/// The bad ids in a result are those that only a GPU has seen.
class engine {
 public:
  virtual ~engine() = default;

  virtual lookup_result run(const lookup& request, const fetch_terms& terms) = 0;
  virtual lookup_result copy(const encoded_lookup& request, const fetch_terms& terms) = 0;
  /// Begins to bring the rows of the next `run`, which has these ids, unless `cancel` comes first. That also
  /// drops a fetched batch.
  virtual void start(index_span /*ids*/, const id_resolver& /*resolver*/) {}
  virtual void cancel() noexcept {}
  /// Whether `start` ever does anything.
  [[nodiscard]] virtual bool starts_early() const { return false; }
  virtual lookup_result warm(index_span /*ids*/, const id_resolver& /*resolver*/) { return {}; }
  [[nodiscard]] virtual std::optional<read_path> path() const { return std::nullopt; }
  virtual lookup_result wait() { return {}; }
  /// Waits for what it has enqueued so far. Any thread may call this.
  virtual void finish_work() const noexcept {}
  /// Whether a graph refers to its scratch.
  [[nodiscard]] virtual bool is_captured() const { return false; }

  virtual void run_on_device(const device_lookup& /*request*/) { refuse_gpu_work(); }
  virtual lookup_result fetch(const bag_batch& /*bags*/, const id_resolver& /*resolver*/, cuda_stream /*stream*/) {
    refuse_gpu_work();
  }
  /// Copies `count` rows of results, which are in the output's type, to the device.
  virtual void upload(const std::byte* /*rows*/, std::size_t /*count*/, const output_matrix& /*out*/) {
    refuse_gpu_work();
  }
  virtual void decode(reduction /*op*/, const output_matrix& /*out*/) { refuse_gpu_work(); }

 protected:
  [[noreturn]] static void refuse_gpu_work() {
    fail(errc::invalid_argument,
         "this reader runs on the CPU; make one with gpu_reader, or give it a device, for work on a device");
  }
};

}  // namespace embshard::detail

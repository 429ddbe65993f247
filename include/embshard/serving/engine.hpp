// What does a reader's work, on the CPU or on a GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <memory_resource>
#include <optional>

#include "embshard/core/device_batch.hpp"
#include "embshard/core/memory.hpp"
#include "embshard/kernel/cpu/options.hpp"
#include "embshard/serving/lookup_meter.hpp"
#include "embshard/serving/miss_rules.hpp"
#include "embshard/serving/row_layer.hpp"
#include "embshard/storage/storage.hpp"

namespace embshard {

/// Whatever these refer to must outlive the reader and its prefetches. Null resources mean the library's defaults.
struct reader_options {
  /// The largest batch to reserve scratch for. Up to it a lookup allocates nothing; past it, scratch grows.
  std::size_t max_ids = 0;
  std::size_t max_bags = 0;  ///< For a gather, as many as there are ids.
  cpu_options cpu = {};
  std::pmr::memory_resource* memory = nullptr;
  io_options io = {};
  statistics* stats = nullptr;  ///< Where to count its lookups, if anywhere.

  /// Which copy of a replicated table to read, modulo their number. A copy on `device` comes first.
  std::size_t replica = 0;

  // For readers that reduce on a GPU:
  int device = -1;  ///< By default the first that a tier with rows names, and without one the CPU.
  cuda_stream stream = nullptr;
  std::pmr::memory_resource* pinned_memory = nullptr;  ///< Every GPU must be able to read it.
  device_memory_resource* device_memory = nullptr;
  /// Whether to enable peer access where it is possible, and read other GPUs' rows in place.
  /// Otherwise they come through host memory.
  bool uses_peer_access = true;
};

namespace detail {

class host_staging;

/// What a reader, or a prefetch, shares with the parts that work for it.
struct reader_context {
  std::shared_ptr<memory_accounts> accounts;
  lookup_meter meter;
  read_context* shared_queue = nullptr;
  const table_changes* changes = nullptr;  ///< Of a live table, for the call under way.

  /// Null unless some rows must not be taken from the shards.
  [[nodiscard]] const table_changes* updated_rows() const {
    return changes != nullptr && !changes->layers.empty() ? changes : nullptr;
  }
};

inline reader_options tracking_host_memory(reader_options options, memory_accounts& accounts) {
  options.memory = accounts.host(options.memory, memory_role::scratch);
  return options;
}

inline read_context context_for(const reader_options& options, read_context* shared_queue = nullptr) {
  return {.io = options.io,
          .threads = options.cpu.threads,
          .memory = options.memory,
          .state = {.shared_queue = shared_queue}};
}

/// While it lives, caches take what is read as if it had been used often.
class warming_scope {
 public:
  explicit warming_scope(read_context& context) : context_(context) { context.state.is_warming = true; }
  warming_scope(const warming_scope&) = delete;
  warming_scope& operator=(const warming_scope&) = delete;
  ~warming_scope() { context_.state.is_warming = false; }

 private:
  read_context& context_;
};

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

}  // namespace detail
}  // namespace embshard

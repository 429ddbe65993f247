// The settings of a model that changes while it is served.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <string>

#include "embshard/kernel/cpu/quantize.hpp"
#include "embshard/serving/load_options.hpp"
#include "embshard/serving/virtual_table.hpp"
#include "embshard/sharding/plan.hpp"
#include "embshard/tier/tier.hpp"

namespace embshard {

/// The settings of a `live_collection`.
struct live_options {
  /// Where updates are kept, made if it is missing. Without one they are lost with the process, and tables with rows
  /// in a storage take none. One collection has it at a time, until its last reader is gone. Links are followed once,
  /// at the start. If it is moved or removed while in use, `apply` and `replace` throw `errc::io`.
  std::string directory = {};
  /// Names the model that the sources hold. The directory's updates are applied to no other tag, and to no sources
  /// with other contents.
  std::string tag = {};
  /// If given, how many rows each virtual table can add to those of its source, up to 2^31.
  std::size_t max_new_ids = ~std::size_t{0};
  /// The most bytes of updated rows that may wait for readers of older versions to finish. It also bounds one update.
  std::size_t max_pending_bytes = std::size_t{256} << 20;
  /// The journal starts anew once it has this many bytes of updates. More means fewer pauses, and longer ones.
  std::size_t journal_bytes = std::size_t{16} << 20;
  /// How long a call waits for readers that hold memory which it needs.
  std::chrono::milliseconds patience = std::chrono::seconds(10);
  load_options loading = {};
  /// The most bytes that all virtual tables together can add to their sources. A row counts as its encoded size and 24
  /// bytes for its id, or 32 if that can expire. An update that would pass it throws `errc::out_of_memory`. Nothing is
  /// reserved ahead, and the rows of erased ids are used first.
  std::size_t max_growth_bytes = std::size_t{4} << 30;
  /// By the name of a virtual table, how long after its last `set` an id is due for `live_model::expire`. The ids of a
  /// source count from when the directory, or without one the model, was first opened, or from the last `replace`.
  std::map<std::string, std::chrono::milliseconds> time_to_live = {};
  /// If given, it tells the time of each update and of `expire`, in place of the system's clock. Any thread may call
  /// it.
  std::function<std::chrono::system_clock::time_point()> clock = {};
  /// Whether the rows that a virtual table adds stay in the directory, even if its plan has no shard on a drive. `open`
  /// sets it if it is given `ram`.
  bool grows_on_drive = false;
};

/// Bounds on loading new shards beside those in service.
struct reload_limits {
  /// The bounds on all that the ledger holds, old and new together. A load that would pass it fails with
  /// `errc::out_of_memory`.
  memory_limits peak = {};
  /// The rate at which encoded rows are written to the new shards, or 0 for no limit. They go in bursts of up to 2^20
  /// values.
  std::size_t bytes_per_second = 0;
};

}  // namespace embshard

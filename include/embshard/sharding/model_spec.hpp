// What the planner is told: a model's tables, and the devices that can hold them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/precision/row_format.hpp"

namespace embshard {

/// What a lookup takes of a device besides reading rows, in nanoseconds. `embshard plan --measure` finds these. They
/// refine a plan's estimates, and those that are 0 add nothing.
struct device_costs {
  /// The speed of a row when only `bytes` of the device are in use, which the processor's caches then partly hold.
  struct near_speed {
    std::uint64_t bytes = 0;
    double bandwidth = 0;  ///< Bytes a second.
    double row_ns = 0;
  };

  double call_ns = 0;                    ///< For a batch that uses the device. For a drive, the wait for one read.
  double shard_ns = 0;                   ///< For each shard in a batch, or 0 for what is usual for the tier.
  double bag_ns = 0;                     ///< For each row of the output.
  double output_ns = 0;                  ///< For each column of such a row.
  double id_ns = 0;                      ///< For each id, also a repeated one.
  double column_ns = 0;                  ///< To decode and add one column of a row.
  double probe_ns = 0;                   ///< To look for an id in a cache that is in this memory.
  std::vector<near_speed> by_size = {};  ///< In rising order of `bytes`.
};

/// A GPU's memory, a host's, or a drive. A row from it takes `row_ns`, and then its bytes at `bandwidth`.
struct device_spec {
  std::string name;
  std::string tier;            ///< "hbm", "cpu" or "ssd".
  std::uint64_t capacity = 0;  ///< The bytes that tables and caches may take.
  double bandwidth = 0;        ///< Bytes a second, or 0 for what is usual for the tier.
  double row_ns = 0;           ///< For a drive, 10^9 over its random reads a second; 0 for what is usual.
  std::size_t host = 0;        ///< The MPI rank.
  int gpu = 0;                 ///< For "hbm", its number on the host.
  std::string path = {};       ///< For "ssd", the directory for its shards.
  std::string tag = {};        ///< For "ssd", the `direct_file::options::tag` of its shards.
  device_costs costs = {};
};

/// The shardings that the planner chooses among.
enum class sharding_kind : std::uint8_t {
  table_wise,
  row_wise,
  column_wise,
  table_row_wise,
  table_column_wise,
  grid,
  replicated
};

namespace detail {

inline constexpr std::array<std::string_view, 7> sharding_names = {
    "table_wise", "row_wise", "column_wise", "table_row_wise", "table_column_wise", "grid", "replicated"};

}  // namespace detail

/// What the planner is told of a table.
struct table_spec {
  std::string name;
  std::uint64_t rows = 0;
  std::size_t dim = 0;
  row_format format;                        ///< `format_of<P>()`.
  double pooling_factor = 1;                ///< Ids a sample, over all its features.
  std::vector<std::int64_t> sample = {};    ///< Real ids in the order of their use. Without them, `skew` applies.
  std::uint64_t id_count = 0, buckets = 0;  ///< For a virtual table, whose `rows` are taken to be spread evenly.

  // Constraints. An empty list allows all.
  std::vector<sharding_kind> shardings = {};  ///< Only `row_wise` can span tiers.
  std::vector<std::string> devices = {};      ///< Names of devices or of tiers.
  std::size_t min_width = 128;                ///< The fewest columns in a column shard.
  bool may_cache = true;

  /// For a table with no sample, the exponent of the Zipf law that its ids are taken to follow, with the hot rows
  /// anywhere in the table. At 0 all rows are equally used, and a cache gains nothing. Real ids are near 1.
  double skew = 0;
  /// Rows of output a sample: the number of its pooled features, or the `pooling_factor` of a sequence table.
  double bags = 1;
  /// Whether it is a virtual table over all 64-bit ids, which has no `id_count` and no `buckets`.
  bool takes_any_id = false;
};

/// The planner's input. Plain data.
struct model_spec {
  std::vector<table_spec> tables;
  std::vector<device_spec> devices;
  std::size_t batch_size = 512;       ///< Samples in the batch that each host brings.
  double network_bandwidth = 12.5e9;  ///< Bytes a second between hosts.
  /// Whether tables that have `may_cache`, and a sample or a skew, may get caches in HBM. To load such a plan, `places`
  /// must list the `cached<hbm, ...>` tiers.
  bool may_cache_in_hbm = false;
};

}  // namespace embshard

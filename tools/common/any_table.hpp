// Tables whose precision and placement are chosen at run time.
#pragma once

#include <cstddef>
#include <string>

#include "embshard/detail/open/catalog.hpp"
#include "embshard/serving/lease.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard::tools {

/// The tiers that the plan of `make_table` refers to.
enum tier_index : std::size_t { hbm_tier, cpu_tier, ssd_tier, mapped_tier, tier_count };

struct table_request {
  std::string precision;
  plan layout;
  std::string ssd_directory;  ///< Without one, `ssd_tier` reads the source's files.
  cpu_options loading = {};
  int gpu = 0;
};

/// All the known precisions, and the GPU's tiers if this build has CUDA.
const detail::catalog& built_catalog();

/// Throws if the plan puts rows on a tier that this build or machine lacks.
lease make_table(const matrix_source& source, const table_request& request);

/// Whether `make_table` can put rows in HBM here.
bool has_gpu();

}  // namespace embshard::tools

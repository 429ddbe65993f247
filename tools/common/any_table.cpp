#include "common/any_table.hpp"

#ifdef __CUDACC__
#include "embshard/detail/open/gpu_catalog.cuh"
#endif

namespace embshard::tools {

const detail::catalog& built_catalog() {
#if defined(__CUDACC__) || defined(EMBSHARD_WITH_CUDA)
  return detail::gpu_catalog<known_precisions>();
#else
  return detail::host_catalog<known_precisions>();
#endif
}

lease make_table(const matrix_source& source, const table_request& request) {
  const std::vector<device_spec> devices = {{.name = "hbm", .tier = "hbm", .gpu = request.gpu},
                                            {.name = "cpu", .tier = "cpu"},
                                            {.name = "ssd", .tier = "ssd", .path = request.ssd_directory},
                                            {.name = "mapped", .tier = "mapped"}};
  const std::vector<detail::place> where = built_catalog().places_on(devices);
  const detail::erased_precision& precision = built_catalog().precision(request.precision);
  const table_config table{source};
  const load_options loading{.cpu = request.loading};
  return lease(detail::naming_table(source.name, [&] {
    return detail::load_table(detail::recipe_for(table, precision, where, loading), request.layout);
  }));
}

bool has_gpu() { return built_catalog().gpu_count != nullptr && built_catalog().gpu_count() > 0; }

}  // namespace embshard::tools

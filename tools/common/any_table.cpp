#include "common/any_table.hpp"
#include "common/tiers.hpp"

namespace embshard::tools {

lease make_table(const matrix_source& source, const table_request& request) {
  return with_precision(checkpoint_precisions{}, request.precision, [&]<class P>(P /*precision*/) -> lease {
    return table<P, plan, hbm_if_built, cpu, ssd_if_built, mapped, ssd<in_place>>(
        {.cpu = request.loading}, source, request.layout, {.device = request.gpu}, {}, {.path = request.ssd_directory},
        {}, {});
  });
}

bool has_gpu() { return finds_gpu(); }

}  // namespace embshard::tools

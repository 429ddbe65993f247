// The definitions for open.hpp.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/base/readable_text.hpp"
#include "embshard/detail/live/journal.hpp"
#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/detail/open/budget.hpp"
#include "embshard/detail/open/opened_model.hpp"
#include "embshard/io/plan_file.hpp"
#include "embshard/open.hpp"

namespace embshard::detail {

inline void check_open_options(const catalog& built, const open_options& options) {
  const bool has_hbm = options.hbm.bytes() != 0;
  if (!options.plan.empty() && (options.ram || has_hbm || !options.ssd.empty() || !options.reads_in_place))
    throw wrong_call("a plan says where all rows go, so it takes no budget and no directory");
  if (!options.plan.empty() && !options.requests.empty())
    throw wrong_call("a plan says where all rows go, so it takes no requests to plan from");
  if (!has_hbm) return;
  if (built.gpu_count == nullptr)
    fail(errc::unsupported, "there is a budget for a GPU, but this program opens models without CUDA");
  if (const int count = built.gpu_count(); options.gpu < 0 || options.gpu >= count)
    fail(errc::device, "there is a budget for GPU ", options.gpu, ", but this machine has ", count, " GPUs");
}

inline opened_table opened_from(const catalog& built, const table_config& table, const found_tables& found) {
  const matrix_source& source = table.source;
  opened_table made{source.name, id_count_of(source),          source.dim, precision_of(table, built.precisions).format,
                    table.use,   found.tensors.at(source.name)};
  if (const collision_rule* rule = collisions_of(source)) made.collisions = *rule;
  if (made.use.features.empty()) made.use.features = {source.name};
  return made;
}

inline void warn_of(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings)
    static_cast<void>(std::fprintf(stderr, "embshard: %s\n", printable(warning).c_str()));
}

EMBSHARD_INLINE embshard::model open_with(const catalog& built, const std::string& path, const open_options& options) {
  check_open_options(built, options);
  found_tables found = find_tables(built, path, options);
  std::vector<std::string> assumptions = {concat("This follows the plan '", options.plan, "'.")};
  model_plan planned;
  if (options.plan.empty()) {
    model_spec spec = spec_for(built, found.tables, options);
    assumptions = heed_requests(spec, found, options);
    planned = plan_within_budget(spec);
  } else {
    planned = read_plan(options.plan);
    if (planned.tables.size() < found.tables.size()) {
      fail(errc::bad_plan, "the plan '", options.plan, "' has ", planned.tables.size(), " of the model's ",
           found.tables.size(), " tables: name those in `tensors`");
    }
  }
  std::vector<table_config> tables = with_plan(std::move(found.tables), planned);
  // A directory keeps the revision, so a restart need not read all rows for it.
  if (options.live && (options.live->directory.empty() || !system::exists(journal_path(options.live->directory))))
    tables = identified(std::move(tables));
  const std::vector<place> where = built.places_on(planned.devices);

  auto made = std::make_shared<opened_model>();
  made->path = found.published ? found.published->address : path;
  made->planned = std::move(planned);
  made->warnings = std::move(found.warnings);
  made->left_out = std::move(found.left_out);
  made->assumptions = std::move(assumptions);
  made->ledger = options.loading.ledger;
  if (found.published) {
    made->assumptions.push_back(found.published->note());
    made->has_newer_version = found.published->has_newer_version;
  }
  if (options.prints_warnings) warn_of(made->warnings);
  if (options.live) {
    live_options live = *options.live;
    live.loading = options.loading;
    live.grows_on_drive = live.grows_on_drive || options.ram.has_value();
    made->live = std::make_unique<opened_live_model>(tables, built.precisions, where, live);
  } else {
    made->fixed.emplace(load_tables(tables, built.precisions, where, options.loading));
  }
  for (const table_config& table : tables) made->tables.push_back(opened_from(built, table, found));
  return embshard::model(std::move(made));
}

EMBSHARD_INLINE publication publish_with(const catalog& built, const std::string& path, const std::string& address,
                                         const open_options& source, const publish_options& options,
                                         const option_names& names) {
  const remote_calls& remote = linked(built.remote);
  if (source.ram || source.hbm.bytes() != 0 || !source.ssd.empty() || !source.reads_in_place || !source.plan.empty() ||
      !source.requests.empty() || source.live)
    throw wrong_call("publishing takes no budget, directory, plan, requests or `live`: give those to each `open`");
  found_tables found = find_tables(built, path, source, names);
  if (source.prints_warnings) warn_of(found.warnings);
  const state_dict contents{.tables = std::move(found.tables), .warnings = std::move(found.warnings)};
  return {remote.publish(built, contents, address, source.loading.cpu, options), contents.warnings};
}

}  // namespace embshard::detail

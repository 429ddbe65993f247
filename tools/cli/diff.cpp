// embshard diff: the delta that leads from one checkpoint to another.
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interruption.hpp"
#include "cli/table_changes.hpp"
#include "embshard/detail/io/delta_reader.hpp"
#include "embshard/detail/open/found_tables.hpp"
#include "embshard/io/delta_file.hpp"

namespace embshard::tools {
namespace {

/// `said` has the warnings so far, without the path of their input. The two inputs usually get the same ones.
std::vector<table_config> tables_to_compare(const std::string& path, const diff_arguments& arguments,
                                            std::set<std::string>& said) {
  detail::found_tables found = detail::find_tables(full_catalog(), path, arguments.options, flag_names);
  for (const std::string& input : found.paths) check_not_an_input(arguments.out, input);
  for (const std::string& warning : found.warnings) {
    std::string general = warning;
    if (const std::size_t at = general.find("'" + path + "'"); at != std::string::npos)
      general.erase(at + 1, path.size());
    if (said.insert(general).second) print_warnings({warning});
  }
  detail::check_servable(found.tables);
  return std::move(found.tables);
}

void check_same_tables(const std::vector<table_config>& before, const std::vector<table_config>& after) {
  const auto name_at = [](const std::vector<table_config>& tables, std::size_t i) {
    return i < tables.size() ? detail::concat("'", tables[i].source.name, "'") : "missing";
  };
  for (std::size_t i = 0; i < std::max(before.size(), after.size()); ++i) {
    if (name_at(before, i) != name_at(after, i))
      detail::fail(errc::unsupported, "table number ", i + 1, " was ", name_at(before, i), " and is now ",
                   name_at(after, i), ", but a delta cannot add, remove or reorder tables");
    detail::naming_table(after[i].source.name, [&] { check_delta_can_carry(before[i], after[i]); });
  }
}

detail::revision_step step_between(const std::vector<table_config>& before, const std::vector<table_config>& after,
                                   const diff_arguments& arguments) {
  std::optional<model_revision> previous;
  if (!arguments.previous.empty()) previous = detail::delta_reader(arguments.previous).step().makes;
  model_revision follows = detail::revision_of(detail::identified(before));
  if (previous && previous->mark != follows.mark)
    detail::fail(errc::invalid_argument, "the delta '", arguments.previous, "' does not lead to '", arguments.old_path,
                 "'");
  follows = previous.value_or(follows);
  model_revision makes = detail::revision_of(detail::identified(after));
  // A later export of the same run keeps its version, so that the trainer's next delta follows this one.
  if (makes.model_id != follows.model_id || makes.version <= follows.version)
    makes = {follows.model_id, follows.version + 1, makes.mark};
  if (makes.version == 0) detail::fail(errc::unsupported, "no version can follow ", follows.version);
  return {arguments.out, follows, makes};
}

nlohmann::json metadata_of(const detail::revision_step& step) {
  return {{detail::delta_key, "1"},
          {"embshard.model_id", step.makes.model_id},
          {"embshard.follows_version", std::to_string(step.follows.version)},
          {"embshard.follows_mark", detail::mark_text(step.follows.mark)},
          {"embshard.version", std::to_string(step.makes.version)},
          {"embshard.mark", detail::mark_text(step.makes.mark)}};
}

}  // namespace

void run_diff(const diff_arguments& arguments) {
  check_not_an_input(arguments.out, arguments.previous);
  check_not_an_input(arguments.out, arguments.options.config);
  std::set<std::string> said;
  const std::vector<table_config> before = tables_to_compare(arguments.old_path, arguments, said),
                                  after = tables_to_compare(arguments.new_path, arguments, said);
  check_same_tables(before, after);
  const detail::revision_step step = step_between(before, after, arguments);

  const deferred_signals signals;
  detail::atomic_file file(arguments.out);
  nlohmann::json header = {{"__metadata__", metadata_of(step)}};
  std::vector<delta_tensor> tensors;
  std::map<std::string, std::uint64_t> counts;
  const auto is_saved = [](const std::string& path) { return names_servers(path) || is_saved_collection(path); };
  const bool may_be_converted =
      step.makes.mark != step.follows.mark && (is_saved(arguments.old_path) || is_saved(arguments.new_path));
  std::set<std::string> rounded;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < after.size(); ++i) {
    const matrix_source& table = after[i].source;
    header["__metadata__"][detail::concat(detail::delta_reader::compared_prefix, table.name)] = "";
    // A conversion keeps its checkpoint's revision, so a server of that would take this delta too.
    if (may_be_converted && table.format.name != "fp32") rounded.insert(table.format.name);
    const auto compare = [&] {
      return changes_between(interruptible(before[i].source), interruptible(detail::refusing_bad_scales(table)));
    };
    for (delta_tensor& tensor : detail::naming_table(table.name, compare)) {
      header[table.name + "/" + tensor.part] = {
          {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {bytes, bytes + tensor.bytes}}};
      if (tensor.dtype == "U8")
        header["__metadata__"][detail::concat(detail::delta_reader::precision_prefix, table.name)] = table.format.name;
      bytes += tensor.bytes, counts[tensor.part] += tensor.shape[0];
      tensors.push_back(std::move(tensor));
    }
  }
  if (step.makes.mark == step.follows.mark && bytes != 0) {
    detail::fail(errc::invalid_argument, "'", arguments.old_path, "' and '", arguments.new_path, "' state the same ",
                 "revision, but differ, so a server could not tell them apart. Take embshard.model_id, ",
                 "embshard.version and embshard.mark out of the metadata of the one that was edited");
  }
  write_safetensors_header(file, header.dump());
  for (const delta_tensor& tensor : tensors) tensor.write(file);
  for (std::size_t i = 0; i < after.size(); ++i) {
    detail::check_not_rewritten(before[i].source, "delta");
    detail::check_not_rewritten(after[i].source, "delta");
  }
  file.publish();
  for (const std::string& precision : rounded) {
    print_warnings(
        {detail::concat("the delta has ", precision, " rows, so a server in another precision would get them ",
                        "rounded. For such a server, compare the checkpoints that were converted")});
  }
  std::cout << "version " << step.follows.version << " to " << step.makes.version << " of model "
            << printable(step.makes.model_id) << ": " << counts["values"] << (counts["values"] == 1 ? " row" : " rows")
            << " set, " << counts["assigned_ids"] << (counts["assigned_ids"] == 1 ? " id" : " ids") << " assigned and "
            << counts["erased"] << " erased, in " << detail::bytes_text(bytes) << '\n';
}

}  // namespace embshard::tools

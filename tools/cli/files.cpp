#include <filesystem>
#include <iostream>
#include <system_error>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/collection_entries.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/io/checkpoint.hpp"
#include "embshard/io/collection_file.hpp"
#include "embshard/io/npy.hpp"
#include "embshard/io/state_dict.hpp"
#include "embshard/io/table_file.hpp"

namespace embshard::tools {
namespace {

std::string obvious_tensor(checkpoint& model, const std::string& path) {
  if (model.tensors().contains("weight")) return "weight";
  std::vector<std::string> matrices;
  std::map<std::string, std::uint64_t> sizes;
  for (const auto& [name, file] : model.tensors()) {
    const tensor_info& info = model.file_of(name).tensor(name);
    sizes[name] = info.bytes;
    if (info.shape.size() == 2) matrices.push_back(name);
  }
  if (matrices.size() == 1) return matrices.front();
  detail::fail(errc::not_found, "'", path, "' has ", matrices.size(), " matrices: name one with --tensor; it has ",
               detail::names_like("weight", sizes));
}

table_config one_of(const std::vector<table_config>& tables, const table_arguments& table) {
  std::map<std::string, std::uint64_t> names;
  for (const table_config& each : tables) {
    names[each.source.name] = each.source.rows;
    if (table.tensor.empty() ? tables.size() != 1 : table.tensor != each.source.name) continue;
    detail::check_not_virtual(each.source);
    return each;
  }
  detail::fail(errc::not_found, "name one of the tables of '", table.file, "' with --tensor; it has ",
               detail::names_like(table.tensor, names));
}

table_config saved_table(const table_arguments& table, const std::string& output) {
  for (const std::string& name : detail::system::names_in(table.file)) {
    if (name == "collection.json" || detail::is_saved_table(name))
      check_not_an_input(output, detail::concat(table.file, "/", name));
  }
  return one_of(open_collection(table.file), table);
}

}  // namespace

bool is_saved_collection(const std::string& path) { return detail::system::exists(path + "/collection.json"); }

void print_json(const nlohmann::ordered_json& value) {
  std::cout << value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

detail::file_kind kind_of(const std::string& path) {
  return detail::is_folder_or_index(path) ? detail::file_kind::safetensors
                                          : detail::kind_of(detail::system::file::open(path));
}

table_config open_table(const table_arguments& table, const std::string& output) {
  const std::string &path = table.file, &tensor = table.tensor;
  check_not_an_input(output, path);
  if (is_saved_collection(path)) return saved_table(table, output);
  const detail::file_kind kind = kind_of(path);
  if (kind == detail::file_kind::safetensors) {
    checkpoint model(path);
    for (const auto& [name, file] : model.tensors()) check_not_an_input(output, file);
    const bool is_exported =
        !model.tensors().empty() && model.file_of(model.tensors().begin()->first).metadata().contains("embshard");
    if (is_exported) return one_of(open_state_dict(path), table);
    return {model.matrix(tensor.empty() ? obvious_tensor(model, path) : tensor, table.scale)};
  }
  if (!table.scale.empty()) throw usage_error("--scale is for FP8 tensors of safetensors files");
  matrix_source only = kind == detail::file_kind::npy ? npy_matrix(path) : table_file(path).matrix();
  if (!tensor.empty() && tensor != only.name) {
    detail::fail(errc::not_found, "'", path, "' has no tensor '", tensor, "'; it has only '", only.name, "'");
  }
  return {only};
}

std::string precision_for(const table_arguments& table, const matrix_source& source) {
  return table.precision.empty() ? source.format.name : table.precision;
}

void check_not_an_input(const std::string& output, const std::string& input) {
  std::error_code missing;
  if (std::filesystem::equivalent(output, input, missing))
    throw usage_error(detail::concat("the output '", output, "' would replace the input '", input, "'"));
}

}  // namespace embshard::tools

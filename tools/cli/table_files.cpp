// embshard convert, inspect and verify.
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/progress.hpp"
#include "embshard/io/checkpoint.hpp"
#include "embshard/io/table_file.hpp"
#include "prebuilt/kernels.hpp"

namespace embshard::tools {
namespace {

using json = nlohmann::ordered_json;

json describe(const std::string& path) {
  const detail::file_kind kind = kind_of(path);
  json tensors = json::array();
  const auto add = [&](const std::string& name, const std::string& type, const std::vector<std::uint64_t>& shape) {
    tensors.push_back({{"name", name}, {"type", type}, {"shape", shape}});
  };
  if (kind == detail::file_kind::safetensors) {
    checkpoint model(path);
    for (const auto& [name, file] : model.tensors()) {
      const tensor_info& info = model.file_of(name).tensor(name);
      add(name, info.dtype, info.shape);
    }
    return {{"format", "safetensors"}, {"tensors", tensors}};
  }
  if (kind == detail::file_kind::npy) {
    const matrix_source only = npy_matrix(path);
    add(only.name, detail::concat("float", 8 * detail::npy_array(path).element_bytes()), {only.rows, only.dim});
    return {{"format", "npy"}, {"tensors", tensors}};
  }
  const table_file file(path);
  const shard_info held = file.info();
  add(held.table, held.precision, {held.rows.size(), held.columns.size()});
  return {{"format", "embshard"},
          {"table_rows", held.table_rows},
          {"first_row", held.rows.begin},
          {"first_column", held.columns.begin},
          {"row_bytes", held.size.total()},
          {"block_bytes", file.block_bytes()},
          {"tag", file.tag()},
          {"tensors", tensors}};
}

}  // namespace

void run_convert(const table_arguments& table, const std::string& destination) {
  const matrix_source source = open_matrix(table, destination);
  thread_pool threads(table.threads);
  progress_bar progress(source.rows);
  with_precision(precision_for(table, source),
                 [&]<class P>(P /*precision*/) { save_table<P>(progress.following(source), destination, {threads}); });
}

void run_inspect(const std::string& path, bool as_json) {
  const json description = describe(path);
  if (as_json) {
    std::cout << description.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
    return;
  }
  for (const auto& [key, value] : description.items()) {
    if (key != "tensors" && value != json(""))
      std::cout << key << ": " << (value.is_string() ? printable(value) : value.dump()) << '\n';
  }
  for (const json& tensor : description["tensors"]) {
    std::cout << printable(tensor["name"]) << ": " << printable(tensor["type"]) << ' '
              << detail::shape_text(tensor["shape"].get<std::vector<std::uint64_t>>()) << '\n';
  }
}

void run_verify(const std::string& path) {
  if (describe(path)["format"] != "embshard") {
    std::cout << printable(path) << ": the header is sound and all its data is there; this format has no checksums\n";
    return;
  }
  table_file(path).verify();
  std::cout << printable(path) << ": every block passes its checksum\n";
}

}  // namespace embshard::tools

// Which tensors of a state dict have been used, so that none is passed over that would change a table's results.
// Needs nlohmann/json.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/companion_names.hpp"
#include "embshard/detail/io/managed_tensors.hpp"
#include "embshard/detail/io/run_time_rotations.hpp"
#include "embshard/detail/io/state_dict_keys.hpp"
#include "embshard/io/checkpoint.hpp"

namespace embshard::detail {

class tensor_accounts {
 public:
  tensor_accounts(std::string path, checkpoint& files) : path_(std::move(path)), files_(files) {}

  [[nodiscard]] bool contains(const std::string& tensor) const { return accounted_.contains(tensor); }

  /// Whether it is in a module that was added.
  [[nodiscard]] bool is_ignored(const std::string& tensor) const { return ignored_.contains(tensor); }

  void add(const std::string& tensor) { accounted_.insert(tensor); }

  /// A tensor, or all that are in a module.
  void add_module(const std::string& name) {
    accounted_.insert(name), ignored_.insert(name);
    const std::string module = name + ".";
    for (auto next = files_.tensors().lower_bound(module);
         next != files_.tensors().end() && next->first.starts_with(module); ++next)
      accounted_.insert(next->first), ignored_.insert(next->first);
  }

  /// Notes that `tensor` holds rows of `table`.
  void add_rows(const std::string& table, const std::string& tensor, bool applies_companions) {
    const std::vector<std::string> beside = files_.companions(tensor);
    if (is_parametrized(tensor) && beside.empty() && !accounted_.contains(tensor))
      fail(errc::unsupported, "'", tensor, "' of '", path_,
           "' is only the input of a parametrization, which embshard does not apply", ignoring_hint);
    if (!applies_companions) check_is_not_rotated(tensor);
    accounted_.insert(tensor);
    for (const std::string& companion : beside) {
      if (applies_companions) {
        accounted_.insert(companion);
      } else {
        unapplied_.emplace(companion, table);
      }
    }
    if (files_.tensor(tensor).dtype == "U8") accounted_.insert({tensor + "_qscale", tensor + "_qbias"});
    const std::string path = "." + weight_of(tensor);
    companion_prefixes_.emplace(path + "_", table);
    // PEFT moves a module's weight into its base_layer.
    for (const std::string_view ending : {".weight", ".base_layer.weight"}) {
      if (path.ends_with(ending)) companion_prefixes_.emplace(path.substr(0, path.size() - ending.size() + 1), table);
    }
  }

  void add_unapplied(const std::string& companion, const std::string& table) { unapplied_.emplace(companion, table); }

  /// Throws for a module that maps ids, and has not been added.
  void refuse_id_maps() const {
    for (const auto& [key, file] : files_.tensors()) {
      if (!maps_ids(key) || accounted_.contains(key)) continue;
      if (mentions(key, {"_itep_module", "_itp_"}))
        fail(errc::unsupported, "'", path_, "' has an ITEP module, '", key,
             "', whose mapping of ids embshard does not apply", ignoring_hint);
      fail(errc::unsupported, "'", path_, "' has a managed-collision module, '", key, "', ",
           managed_collision_hint(files_.tensors(), key), ignoring_hint);
    }
  }

  /// A companion's name continues that of a table's tensor, or of its module.
  void refuse_if_companion(const std::string& key) const {
    const auto refuse = [&, this](const std::string& table) {
      fail(errc::unsupported, "table '", table, "': '", key, "' of '", path_,
           "' seems to remap, scale or weigh its rows, and embshard does not apply it", ignoring_hint);
    };
    if (const auto table = unapplied_.find(key); table != unapplied_.end()) refuse(table->second);
    const std::string path = "." + key;
    for (std::size_t end = 0; end != std::string::npos; end = path.find_first_of("._", end + 1)) {
      const auto table = companion_prefixes_.find(path.substr(0, end + 1));
      const std::string_view rest = std::string_view(path).substr(end + 1);
      if (table != companion_prefixes_.end() && changes_rows(rest.substr(0, rest.find('.')))) refuse(table->second);
    }
  }

 private:
  static constexpr const char* ignoring_hint =
      R"(. If you apply it yourself, list it or its module under "ignored_tensors" in a configuration)";

  void check_is_not_rotated(const std::string& tensor) {
    const std::string folder = config_folder_of(files_.tensors().at(tensor));
    const std::optional<std::string> matrix =
        rotations_.try_emplace(folder, folder).first->second.matrix_of(module_of(tensor));
    if (matrix && !accounted_.contains(*matrix) && !accounted_.contains(module_name_of(*matrix)))
      fail(errc::unsupported, "'", tensor, "' of '", path_, "' is rotated at run time by '", *matrix,
           "', as config.json says, and embshard does not apply that", ignoring_hint);
  }

  std::string path_;
  checkpoint& files_;
  std::set<std::string> accounted_;  ///< The tensors that were used, or are to be ignored.
  std::set<std::string> ignored_;
  std::map<std::string, std::string> companion_prefixes_;  ///< Each with a leading dot, and its table.
  std::map<std::string, std::string> unapplied_;         ///< The table of each companion that the checkpoint has found.
  std::map<std::string, run_time_rotations> rotations_;  ///< By folder.
};

}  // namespace embshard::detail

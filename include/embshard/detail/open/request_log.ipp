// The definitions for request_log.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/io/integer_array.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/stored_tensor.hpp"
#include "embshard/detail/open/request_log.hpp"

namespace embshard::detail {

/// One feature's arrays in the file. Without lengths or offsets, each row of the ids is a bag.
class stored_feature {
 public:
  stored_feature(integer_array ids, std::optional<integer_array> bags, bool has_offsets,
                 std::optional<stored_tensor> weights)
      : ids_(std::move(ids)), bags_(std::move(bags)), weights_(std::move(weights)), has_offsets_(has_offsets) {
    if (bags_ ? !ids_.is_flat() : ids_.shape.size() != 1 && ids_.shape.size() != 2) {
      fail(errc::size_mismatch, ids_.place, " has shape ", shape_text(ids_.shape),
           ": give flat ids with lengths, or without lengths one id or one bag in each row");
    }
    if (bags_ && (!bags_->is_flat() || (has_offsets_ && bags_->size() == 0)))
      fail(errc::size_mismatch, bags_->place, " has shape ", shape_text(bags_->shape),
           ", not a number for each sample");
    if (weights_ &&
        (array_bytes(weights_->shape, 1) != ids_.size() || (!ids_.is_flat() && weights_->shape != ids_.shape)))
      fail(errc::size_mismatch, weights_->described(), ", but the ids have shape ", shape_text(ids_.shape));
    if (bags_) check_bags();
  }

  [[nodiscard]] std::uint64_t samples() const { return bags_ ? bags_->size() - (has_offsets_ ? 1 : 0) : ids_.shape[0]; }

  /// The lengths of some bags.
  [[nodiscard]] std::vector<std::int64_t> lengths(std::uint64_t first, std::size_t count) const {
    if (!bags_) return std::vector<std::int64_t>(count, static_cast<std::int64_t>(columns_in(ids_.shape)));
    if (!has_offsets_) return bags_->read(first, count);
    std::vector<std::int64_t> found = bags_->read(first, count + 1);
    for (std::size_t i = 0; i < count; ++i) found[i] = found[i] < 0 || found[i + 1] < 0 ? -1 : found[i + 1] - found[i];
    found.pop_back();
    return found;
  }

  [[nodiscard]] logged_feature start(std::size_t samples) const {
    logged_feature made{.offsets = {0}};
    made.offsets.reserve(samples + 1);
    for (const std::int64_t length : lengths(0, samples))
      made.offsets.push_back(made.offsets.back() + static_cast<std::size_t>(length));
    made.ids = ids_.start(made.offsets.back());
    if (weights_ && !made.ids.empty()) {
      stored_tensor flat = *weights_;
      flat.shape = flat.parts[0].shape = {ids_.size()};
      flat.parts[0].start = {0};
      made.weights = floats_of_rows(elements_of(flat), {0, made.ids.size()});
    }
    return made;
  }

  static constexpr std::uint64_t samples_a_read = 1 << 16;

 private:
  void check_bags() const {
    if (has_offsets_ && bags_->read(0, 1)[0] != 0) fail(errc::bad_offsets, bags_->place, " does not start at 0");
    std::uint64_t total = 0;
    for (std::uint64_t sample = 0; sample < samples();) {
      for (const std::int64_t length : lengths(sample, std::min(samples_a_read, samples() - sample))) {
        if (length < 0) fail(errc::bad_offsets, bags_->place, " gives sample ", sample, " a negative length");
        if (__builtin_add_overflow(total, length, &total)) total = ~std::uint64_t{0};
        ++sample;
      }
    }
    if (total != ids_.size()) {
      fail(errc::bad_offsets, bags_->place, has_offsets_ ? " ends at " : " adds up to ", total, ", but there are ",
           ids_.size(), " ids", has_offsets_ ? ": give the start of each bag, and then the end" : "");
    }
  }

  integer_array ids_;
  std::optional<integer_array> bags_;
  std::optional<stored_tensor> weights_;
  bool has_offsets_;
};

/// The features of a request file that some tables read.
class request_file {
 public:
  std::map<std::string, stored_feature> features;
  bool names_no_feature = false;  ///< Its ids are all those of the only table, and go by its first key.

  request_file(const std::string& path, const std::vector<table_config>& tables)
      : file_(std::make_shared<system::file>(system::file::open(path))) {
    const std::string start = start_of(*file_), first_key = keys_of(tables.at(0))[0];
    if (start.starts_with("\x93NUMPY")) {
      check_one_table(tables);
      features.try_emplace(first_key, npy_integers(path).array(), std::nullopt, false, std::nullopt);
      return;
    }
    refuse_lfs_pointer(start, path);
    if (!starts_as_safetensors(start)) {
      fail(errc::bad_file, "'", path, "' is no request file: save KEY.values and KEY.lengths of each feature with ",
           "safetensors' save_file, or the ids of one table as npy");
    }
    tensors_ = safetensors_file(path).tensors();
    std::map<std::string, std::uint64_t> keys, sizes;
    for (const table_config& table : tables) {
      for (const std::string& key : keys_of(table)) keys[key] = table.source.rows;
    }
    for (const auto& [key, rows] : keys) add_feature(key);
    if (!features.empty()) return;
    if (tensors_.contains("indices")) {
      check_one_table(tables);
      add(first_key, "indices", "", "per_sample_weights");
      return;
    }
    for (const auto& [name, info] : tensors_) sizes[name] = info.bytes;
    fail(errc::not_found, "the requests '", path, "' have none of the model's features, which are ",
         names_like("", keys), ". Each needs KEY.values and KEY.lengths, or a tensor KEY; the file has ",
         names_like("", sizes));
  }

 private:
  void check_one_table(const std::vector<table_config>& tables) {
    if (tables.size() != 1) {
      fail(errc::invalid_argument, "the requests '", file_->path(), "' name no feature, but the model has ",
           tables.size(), " tables: choose one, or save KEY.values and KEY.lengths of each feature as safetensors");
    }
    names_no_feature = true;
  }

  void add_feature(const std::string& key) {
    const bool has_values = tensors_.contains(key + ".values"), has_own = tensors_.contains(key),
               has_bags = tensors_.contains(key + ".lengths") || tensors_.contains(key + ".offsets");
    if (has_values && has_own)
      fail(errc::bad_file, "the requests '", file_->path(), "' have both '", key, "' and '", key, ".values'");
    if (has_values ? !has_bags && tensors_[key + ".values"].shape.size() != 2 : has_bags && !has_own) {
      fail(errc::not_found, "the requests '", file_->path(), "' have a part of feature '", key, "', but no '", key,
           has_values ? ".lengths'" : ".values'");
    }
    if (has_values || has_own) add(key, has_own ? key : key + ".values", key + ".", key + ".weights");
  }

  void add(const std::string& key, const std::string& ids, const std::string& prefix, const std::string& weights) {
    const bool has_offsets = !tensors_.contains(prefix + "lengths") && tensors_.contains(prefix + "offsets");
    std::optional<integer_array> bags;
    if (const auto found = tensors_.find(prefix + (has_offsets ? "offsets" : "lengths")); found != tensors_.end())
      bags = integers_of_tensor(file_, found->first, found->second);
    std::optional<stored_tensor> weighting;
    if (const auto found = tensors_.find(weights); found != tensors_.end()) {
      const tensor_info& info = found->second;
      weighting = {weights,    file_->path(), info.dtype,
                   info.shape, info.bytes,    {{file_, info.offset, info.bytes, {}, {}}}};
    }
    features.try_emplace(key, integers_of_tensor(file_, ids, tensors_.at(ids)), bags, has_offsets, weighting);
  }

  std::shared_ptr<const system::file> file_;
  std::map<std::string, tensor_info> tensors_;
};

inline std::size_t samples_within(const request_file& file, std::uint64_t samples, std::uint64_t most_ids) {
  std::uint64_t taken = 0, total = 0;
  while (taken < samples) {
    std::vector<std::uint64_t> sizes(std::min(stored_feature::samples_a_read, samples - taken));
    for (const auto& [key, feature] : file.features) {
      const std::vector<std::int64_t> lengths = feature.lengths(taken, sizes.size());
      for (std::size_t i = 0; i < sizes.size(); ++i)
        sizes[i] += static_cast<std::uint64_t>(std::max<std::int64_t>(lengths[i], 1));
    }
    for (const std::uint64_t size : sizes) {
      total += size;
      if (total > most_ids) return taken;
      ++taken;
    }
  }
  return taken;
}

inline void check_logged_ids(const std::string& path, const table_config& table, const std::string& key,
                             const logged_feature& feature) {
  if (id_count_of(table.source) == every_id) return;
  try {
    const id_resolver resolver = resolver_of(table);
    resolver.note_bad_id();
    resolver.report_bad_ids(feature.ids);
  } catch (const error& cause) {
    fail(cause.code(), "feature '", key, "' of the requests '", path, "', for table '", table.source.name,
         "': ", cause.what());
  }
}

EMBSHARD_INLINE request_log read_requests(const std::string& path, const std::vector<table_config>& tables,
                                          std::uint64_t most_ids, std::uint64_t most_samples) {
  const request_file file(path, tables);
  const auto& [first_key, first] = *file.features.begin();
  request_log log{.samples_in_file = first.samples()};
  for (const auto& [key, feature] : file.features) {
    if (feature.samples() != first.samples()) {
      fail(errc::size_mismatch, "the requests '", path, "' have ", first.samples(), " samples of '", first_key,
           "' but ", feature.samples(), " of '", key, "': give every feature a bag for each sample, even an empty one");
    }
  }
  if (first.samples() == 0) fail(errc::invalid_argument, "the requests '", path, "' have no samples");
  log.samples = samples_within(file, std::min(first.samples(), most_samples), most_ids);
  if (log.samples == 0) {
    fail(errc::unsupported, "the first sample of the requests '", path, "' has more than ", most_ids,
         " ids: for one id a sample, save them flat");
  }
  for (const auto& [key, feature] : file.features) log.features[key] = feature.start(log.samples);

  std::set<std::string> lacking;
  for (const table_config& table : tables) {
    for (const std::string& key : keys_of(table)) {
      if (log.features.contains(key)) {
        check_logged_ids(path, table, key, log.features[key]);
      } else if (file.names_no_feature) {
        log.features[key].offsets.resize(log.samples + 1);
      } else {
        lacking.insert(key);
      }
    }
  }
  log.lacking.assign(lacking.begin(), lacking.end());
  return log;
}

EMBSHARD_INLINE std::string request_log::extent() const {
  return concat(samples == samples_in_file ? "" : concat("the first ", samples, " of "), samples_in_file,
                samples_in_file == 1 ? " sample" : " samples");
}

EMBSHARD_INLINE std::string request_log::lacking_text() const {
  std::map<std::string, std::uint64_t> names;
  for (const std::string& key : lacking) names[key] = 0;
  return concat(lacking.size() == 1 ? "the feature " : "the features ", names_like("", names));
}

}  // namespace embshard::detail

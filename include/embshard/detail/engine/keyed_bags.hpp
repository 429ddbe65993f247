// Checks a keyed batch, and takes it apart into the bags of each key.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "embshard/core/keyed_batch.hpp"
#include "embshard/core/memory.hpp"

namespace embshard::detail {

class keyed_bags {
 public:
  struct part {
    bag_batch bags = {{}, {}};
    std::size_t first_position = 0;
    index_span inverse = {};
  };

  /// `wanted` are the keys that `operator[]` numbers, and may repeat.
  keyed_bags(std::vector<std::string> wanted, std::size_t max_bags, std::pmr::memory_resource* memory)
      : wanted_(std::move(wanted)), key_of_(wanted_.size()), parts_(wanted_.size()), lengths_(memory) {
    lengths_.reserve(max_bags * wanted_.size());
  }

  void take(const keyed_batch& batch) {
    match(batch.keys);
    const bool has_lengths = batch.lengths.size() != 0 || batch.offsets.size() == 0;
    const index_span lengths = has_lengths ? batch.lengths : lengths_from(batch.offsets);
    if (!batch.weights.empty() && batch.weights.size() != batch.ids.size())
      fail(errc::size_mismatch, "there are ", batch.weights.size(), " weights for ", batch.ids.size(), " ids");
    check_sizes(batch, lengths.size());

    parts_.resize(batch.keys.size());
    std::size_t bag = 0, position = 0;
    for (std::size_t key = 0; key < batch.keys.size(); ++key) {
      const std::size_t count =
          batch.batch_sizes.size() == 0 ? samples_ : static_cast<std::size_t>(batch.batch_sizes[key]);
      parts_[key] = {bags_of(batch, key, lengths.subspan(bag, count), position), position};
      if (batch.inverse.size() != 0) parts_[key].inverse = checked_inverse(batch, key, count);
      bag += count;
      position += parts_[key].bags.ids().size();
    }
    if (position != batch.ids.size())
      fail(errc::bad_offsets, "the bags have ", position, " ids in all, but there are ", batch.ids.size());
  }

  const part& operator[](std::size_t wanted) const { return parts_[key_of_[wanted]]; }
  /// Whether the pooled output is one matrix, of `samples()` rows.
  [[nodiscard]] bool is_rectangular() const { return is_rectangular_; }
  [[nodiscard]] std::size_t samples() const { return samples_; }

 private:
  /// Batches mostly list their keys as the last one did.
  void match(std::span<const std::string> keys) {
    if (is_matched_ && std::equal(keys.begin(), keys.end(), last_keys_.begin(), last_keys_.end())) return;
    is_matched_ = false;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      const auto found = std::find(keys.begin(), keys.end(), wanted_[i]);
      if (found == keys.end()) fail(errc::not_found, "the batch has no key '", wanted_[i], "' among its ", keys.size());
      if (std::find(found + 1, keys.end(), wanted_[i]) != keys.end())
        fail(errc::invalid_argument, "the batch has the key '", wanted_[i], "' twice");
      key_of_[i] = static_cast<std::size_t>(found - keys.begin());
    }
    last_keys_.assign(keys.begin(), keys.end());
    is_matched_ = true;
  }

  index_span lengths_from(index_span offsets) {
    if (offsets[0] != 0) fail(errc::bad_offsets, "offsets[0] is ", offsets[0], ", but must be 0");
    lengths_.reserve(offsets.size() - 1);
    for (std::size_t i = 1; i < offsets.size(); ++i) {
      if (offsets[i] < offsets[i - 1])
        fail(errc::bad_offsets, "offsets[", i, "] is ", offsets[i], ", below offsets[", i - 1, "], which is ",
             offsets[i - 1]);
      lengths_[i - 1] = offsets[i] - offsets[i - 1];
    }
    return std::span(lengths_.data(), offsets.size() - 1);
  }

  void check_sizes(const keyed_batch& batch, std::size_t bags) {
    const std::size_t keys = batch.keys.size();
    const auto each_of = [&](std::size_t count, const char* what) {
      if (keys == 0 ? count != 0 : count % keys != 0)
        fail(errc::size_mismatch, count, what, " are not the same number for each of ", keys, " keys");
      return keys == 0 ? 0 : count / keys;
    };
    is_rectangular_ = batch.batch_sizes.size() == 0 || batch.inverse.size() != 0;
    samples_ =
        batch.batch_sizes.size() == 0 ? each_of(bags, " bags") : each_of(batch.inverse.size(), " inverse indices");
    if (batch.batch_sizes.size() == 0) {
      if (batch.inverse.size() != 0) fail(errc::invalid_argument, "inverse indices need batch_sizes");
      return;
    }
    if (batch.batch_sizes.size() != keys)
      fail(errc::size_mismatch, "there are ", batch.batch_sizes.size(), " batch sizes for ", keys, " keys");
    std::size_t listed = 0;
    for (std::size_t key = 0; key < keys; ++key)
      listed += std::min(static_cast<std::size_t>(batch.batch_sizes[key]), bags + 1);
    if (listed != bags) fail(errc::size_mismatch, "the batch sizes do not add up to the ", bags, " bags");
  }

  /// Bags of one size are cheaper to walk, so they come back as fixed.
  static bag_batch bags_of(const keyed_batch& batch, std::size_t key, index_span lengths, std::size_t first) {
    const std::size_t most = batch.ids.size() - first;
    std::size_t count = 0;
    bool is_even = lengths.size() != 0 && lengths[0] != 0;
    for (std::size_t bag = 0; bag < lengths.size(); ++bag) {
      const auto length = static_cast<std::size_t>(lengths[bag]);
      if (length > most - count)
        fail(errc::bad_offsets, "bag ", bag, " of key '", batch.keys[key], "' has length ", lengths[bag],
             ", but must have 0 to ", most - count, ", the ids left");
      count += length;
      is_even &= lengths[bag] == lengths[0];
    }
    const index_span ids = batch.ids.subspan(first, count);
    const std::span<const float> weights = batch.weights.empty() ? batch.weights : batch.weights.subspan(first, count);
    return is_even ? bag_batch::fixed(ids, static_cast<std::size_t>(lengths[0]), weights)
                   : bag_batch::from_lengths(ids, lengths, weights);
  }

  [[nodiscard]] index_span checked_inverse(const keyed_batch& batch, std::size_t key, std::size_t bags) const {
    const index_span inverse = batch.inverse.subspan(key * samples_, samples_);
    for (std::size_t sample = 0; sample < samples_; ++sample) {
      if (static_cast<std::size_t>(inverse[sample]) >= bags)
        fail(errc::bad_offsets, "sample ", sample, " of key '", batch.keys[key], "' takes bag ", inverse[sample],
             ", but the key has ", bags);
    }
    return inverse;
  }

  std::vector<std::string> wanted_, last_keys_;
  bool is_matched_ = false;
  std::vector<std::size_t> key_of_;
  std::vector<part> parts_;
  buffer<std::int64_t> lengths_;
  std::size_t samples_ = 0;
  bool is_rectangular_ = true;
};

}  // namespace embshard::detail

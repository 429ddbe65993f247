// The updated rows of one table, in a file of their own, so that no shard's file and no checkpoint is ever written.
//
// The file is sparse: a row and its checksum lie at an offset that follows from its number. Which rows are there is
// kept in memory, and in the journal.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/base/id_numbers.hpp"
#include "embshard/detail/live/row_marks.hpp"
#include "embshard/detail/storage/table_format.hpp"

namespace embshard::detail {

/// Where a model's patch files are.
struct patch_site {
  std::string directory;
  std::uint64_t generation = 0;              ///< Random, and new with each replacement of the model.
  std::shared_ptr<const system::file> lock;  ///< Of the directory. Readers hold it too, through their files.

  [[nodiscard]] std::string path_of(std::size_t table) const {
    return concat(directory, "/", generation, "-", table, ".rows");
  }
};

/// The updater writes rows that no reader is reading.
class patch_file {
 public:
  /// With `keys`, rows are too many to number the slots, and a row's slot is its number there.
  patch_file(patch_site site, std::size_t table, row_size size, std::uint64_t slots, const id_numbers* keys,
             std::pmr::memory_resource* memory)
      : site_(std::move(site)), table_(table), size_(size), slots_(slots), keys_(keys), memory_(memory) {}

  [[nodiscard]] bool is_used() const { return is_used_.load(std::memory_order_acquire); }

  /// -1 for a row that it lacks. Only once it is used.
  [[nodiscard]] std::int64_t find(std::uint64_t row) const {
    const std::int64_t slot = keys_ != nullptr ? keys_->find(row) : static_cast<std::int64_t>(row);
    return slot >= 0 && marks_->has(static_cast<std::uint64_t>(slot)) ? slot : -1;
  }

  // The rest is for the updater.

  /// Its rows by slot. Creates the file.
  const stored_rows& stored() {
    if (stored_.runs.empty()) {
      auto file = std::make_shared<system::file>(system::file::open_pooled_for_update(site_.path_of(table_)));
      const std::uint64_t seed = site_.generation + (std::uint64_t{table_} << 40);
      stored_.runs.push_back(
          {std::move(file), {0, slots_}, 0, size_.total(), 1, slot_bytes(), table_header::is_sound, seed});
    }
    return stored_;
  }

  /// By slot. Makes it used.
  row_marks& marks() {
    stored();
    if (!marks_) {
      // A file system that cannot hold the last slot says so now, and not after an update has been acknowledged.
      if (const system::file& file = *stored_.runs[0].file; file.size() < slots_ * slot_bytes())
        file.truncate(slots_ * slot_bytes());
      marks_.emplace(slots_, memory_);
    }
    is_used_.store(true, std::memory_order_release);
    return *marks_;
  }

  /// Neighbours go in one write.
  void write(std::span<const std::uint64_t> rows, const host_rows& values) {
    row_marks& present = marks();
    const row_run& run = stored_.runs[0];
    std::vector<std::byte> bytes(rows.size() * slot_bytes());
    for (std::size_t first = 0, i = 0; i < rows.size(); ++i) {
      std::byte* slot = &bytes[i * slot_bytes()];
      copy_row(values[i], size_, slot, slot + size_.codes);
      const std::uint64_t checksum = XXH3_64bits_withSeed(slot, size_.total(), run.seed + slot_of(rows[i]));
      std::memcpy(slot + size_.total(), &checksum, sizeof(checksum));
      if (i + 1 != rows.size() && slot_of(rows[i + 1]) == slot_of(rows[i]) + 1) continue;
      run.file->write(slot_of(rows[first]) * slot_bytes(),
                      std::span(bytes).subspan(first * slot_bytes(), (i + 1 - first) * slot_bytes()));
      for (; first <= i; ++first) present.add(slot_of(rows[first]));
    }
  }

  /// Fills `out` with whole rows, which it must have.
  void read(std::span<const std::uint64_t> rows, std::span<std::byte> out) const {
    for (std::size_t first = 0, i = 0; i < rows.size(); ++i) {
      if (i + 1 != rows.size() && slot_of(rows[i + 1]) == slot_of(rows[i]) + 1) continue;
      read_rows(stored_, slot_of(rows[first]), out.subspan(first * size_.total(), (i + 1 - first) * size_.total()));
      first = i + 1;
    }
  }

  void sync() const {
    if (is_used()) stored_.runs[0].file->sync();
  }

  /// Before `marks`, which would make up for it.
  void check_reaches(std::uint64_t slot) {
    const system::file& file = *stored().runs[0].file;
    if (file.size() <= slot * slot_bytes() + size_.total())
      fail(errc::bad_file, "'", file.path(), "' was lost or truncated: it lacks updated rows");
  }

  [[nodiscard]] std::uint64_t slots() const { return slots_; }

 private:
  [[nodiscard]] std::size_t slot_bytes() const { return size_.total() + table_header::checksum_bytes; }
  [[nodiscard]] std::uint64_t slot_of(std::uint64_t row) const {
    return keys_ != nullptr ? static_cast<std::uint64_t>(keys_->find(row)) : row;
  }

  patch_site site_;
  std::size_t table_;
  row_size size_;
  std::uint64_t slots_;
  const id_numbers* keys_;
  std::pmr::memory_resource* memory_;
  stored_rows stored_{size_};
  std::optional<row_marks> marks_;
  std::atomic<bool> is_used_ = false;
};

}  // namespace embshard::detail

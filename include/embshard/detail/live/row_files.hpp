// The open files that hold a model's updated rows and keys. Nothing in them is ever written twice, so a reader that
// has found a place can read it for as long as it keeps the file.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/os/system.hpp"

namespace embshard::detail {

/// A place is the handle of a file above an offset in it, and is never 0.
inline constexpr int offset_bits = 44;
inline std::uint64_t offset_of_place(std::uint64_t place) { return place & ((std::uint64_t{1} << offset_bits) - 1); }

/// A segment or the journal; or until a directory of format version 1 is migrated, a patch file or `held` bytes.
struct row_file {
  std::shared_ptr<const system::file> file;
  std::vector<std::byte> held = {};  ///< In place of `file`.
  bool is_patch_file = false;

  // The rest is for the updater.
  std::uint64_t segment = 0;  ///< Its number, if it is one.
  std::uint64_t handle = 0;
  std::uint64_t entry_bytes = 0, live_bytes = 0;  ///< Of all its rows and keys, and of those that are the latest.

  [[nodiscard]] std::uint64_t place_of(std::uint64_t offset) const { return handle << offset_bits | offset; }
};

/// Bytes to fetch from a place.
struct placed_read {
  std::uint64_t place;
  std::span<std::byte> into;
};

class row_files {
 public:
  using list = std::vector<std::shared_ptr<row_file>>;  ///< By handle. Some are null.

  /// For readers. A list is kept for as long as they pin the readers of any table.
  [[nodiscard]] const list* shared() const { return shared_.load(); }

  // The rest is for the updater.

  [[nodiscard]] const std::shared_ptr<list>& current() const { return own_; }
  [[nodiscard]] row_file& at(std::uint64_t place) const { return *(*own_)[place >> offset_bits]; }

  static row_file& add_to(list& files, row_file added) {
    const auto handle = static_cast<std::size_t>(std::find(files.begin() + 1, files.end(), nullptr) - files.begin());
    if (handle >> (64 - offset_bits) != 0) fail(errc::unsupported, "the updates are in over a million files");
    files.resize(std::max(files.size(), handle + 1));
    added.handle = handle;
    return *(files[handle] = std::make_shared<row_file>(std::move(added)));
  }

  void replace(std::shared_ptr<list> files) noexcept {
    own_ = std::move(files);
    shared_ = own_.get();
  }

  /// Places that are near each other share a system call.
  void read(std::vector<placed_read> reads) const {
    constexpr std::uint64_t widest_gap = 4096, most_bytes = std::uint64_t{256} << 10;
    if (!std::ranges::is_sorted(reads, {}, &placed_read::place)) std::ranges::sort(reads, {}, &placed_read::place);
    std::vector<std::byte> bytes;
    for (std::size_t first = 0, last = 0; last < reads.size(); ++last) {
      const std::uint64_t begin = reads[first].place, end = reads[last].place + reads[last].into.size();
      if (last + 1 != reads.size() && reads[last + 1].place - end <= widest_gap && end - begin < most_bytes) continue;
      const row_file& source = at(begin);
      bytes.resize(std::max<std::size_t>(bytes.size(), end - begin));
      if (source.file != nullptr) source.file->read(offset_of_place(begin), std::span(bytes).first(end - begin));
      const std::byte* start = source.file != nullptr ? bytes.data() : &source.held[offset_of_place(begin)];
      for (; first <= last; ++first)
        std::memcpy(reads[first].into.data(), start + (reads[first].place - begin), reads[first].into.size());
    }
  }

 private:
  std::shared_ptr<list> own_ = std::make_shared<list>(1);
  std::atomic<const list*> shared_ = own_.get();
};

/// Where a model's updates are.
struct patch_site {
  std::string directory = {};
  std::uint64_t generation = 0;                   ///< Random, and new with each replacement of the model.
  std::shared_ptr<const system::file> lock = {};  ///< Of the directory. Readers hold it too, through their tables.
  std::shared_ptr<row_files> files = std::make_shared<row_files>();
};

}  // namespace embshard::detail

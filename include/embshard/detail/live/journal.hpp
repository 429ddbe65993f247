// The journal file, as docs/file-format.md specifies it: a header, then records with checksums. Needs xxHash's header.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/os/atomic_file.hpp"
#include "embshard/detail/storage/table_format.hpp"

namespace embshard::detail {

inline std::string journal_path(const std::string& directory) { return directory + "/journal"; }

struct journal_header {
  static constexpr std::array<char, 8> own_magic = {'E', 'M', 'B', 'S', 'J', 'R', 'N', 'L'};
  static constexpr std::uint64_t current_format = 2;

  std::array<char, 8> magic = own_magic;
  std::uint64_t format = current_format;
  std::uint64_t generation = 0;
  /// All up to here has been acknowledged, so a fault there is damage, and not a write that was cut short.
  std::uint64_t committed_bytes = 0;
  std::uint64_t checksum = 0;

  [[nodiscard]] std::uint64_t own_checksum() const { return XXH3_64bits(this, sizeof(*this) - sizeof(checksum)); }

  [[nodiscard]] std::span<const std::byte> sealed() {
    checksum = own_checksum();
    return std::as_bytes(std::span(this, 1));
  }
};

/// A record is 64-bit words: its checksum, its length in words, a version, and then fields.
class record_reader {
 public:
  record_reader(std::vector<std::uint64_t> words, std::uint64_t start, std::string place)
      : words_(std::move(words)), start_(start), place_(std::move(place)) {}

  // Offsets are those of the file.
  [[nodiscard]] std::uint64_t offset() const { return start_ + next_ * 8; }
  [[nodiscard]] std::uint64_t end() const { return start_ + words_.size() * 8; }
  [[nodiscard]] const std::byte* byte_at(std::uint64_t at) const {
    return &std::as_bytes(std::span(words_))[at - start_];
  }

  [[nodiscard]] std::uint64_t version() const { return words_[2]; }
  /// Stands for this record and all before it, which `history` stands for. Never 0.
  [[nodiscard]] std::uint64_t history_after(std::uint64_t history) const {
    return XXH3_64bits_withSeed(words_.data(), 8, history) | 1;
  }
  [[nodiscard]] bool has_more() const { return next_ < words_.size(); }

  std::uint64_t number() { return take(1)[0]; }
  std::string text() {
    const std::span<const std::byte> field = bytes();
    return {reinterpret_cast<const char*>(field.data()), field.size()};
  }

  std::span<const std::byte> bytes() {
    const std::uint64_t size = number();
    return std::as_bytes(take(size / 8 + (size % 8 != 0 ? 1 : 0))).first(size);
  }

  std::span<const std::uint64_t> words() {
    const std::uint64_t size = number();
    require(size % 8 == 0);
    return take(size / 8);
  }

  void require(bool is_sane) const {
    if (!is_sane) fail(errc::bad_file, place_, " does not fit the model");
  }

 private:
  std::span<const std::uint64_t> take(std::uint64_t count) {
    require(count <= words_.size() - next_);
    return std::span(words_).subspan(std::exchange(next_, next_ + count), count);
  }

  std::vector<std::uint64_t> words_;
  std::uint64_t start_;
  std::string place_;
  std::size_t next_ = 3;
};

class record_writer {
 public:
  explicit record_writer(std::uint64_t version) : words_{0, 0, version} {}

  void number(std::uint64_t value) { words_.push_back(value); }
  void text(std::string_view value) { list(std::span(value)); }

  /// Its length in bytes, and then the bytes, padded to a word.
  template <class T>
  void list(std::span<T> values) {
    number(values.size_bytes());
    if (!values.empty()) std::memcpy(room(values.size_bytes()), values.data(), values.size_bytes());
  }

  /// Adds `size` bytes for the caller to fill, padded to a word.
  std::byte* room(std::size_t size) {
    const std::size_t start = words_.size();
    words_.resize(start + ceil_div(size, 8));
    return reinterpret_cast<std::byte*>(words_.data() + start);
  }

  [[nodiscard]] std::uint64_t version() const { return words_[2]; }
  [[nodiscard]] record_reader read_back() && { return {std::move(words_), 0, {}}; }
  [[nodiscard]] std::size_t bytes() const { return words_.size() * 8; }

  /// `seed` ties it to its file and its place.
  std::span<const std::byte> sealed(std::uint64_t seed) {
    words_[1] = words_.size();
    words_[0] = XXH3_64bits_withSeed(&words_[1], bytes() - 8, seed);
    return std::as_bytes(std::span(words_));
  }

 private:
  std::vector<std::uint64_t> words_;
};

/// Goes through the records that are whole.
class journal_reader {
 public:
  explicit journal_reader(const std::string& path)
      : journal_reader(std::make_shared<system::file>(system::file::open(path))) {}

  explicit journal_reader(std::shared_ptr<const system::file> file) : file_(std::move(file)), size_(file_->size()) {
    const std::string& path = file_->path();
    file_->read(0,
                std::as_writable_bytes(std::span(&header_, 1)).first(std::min<std::uint64_t>(size_, sizeof(header_))));
    if (size_ < 8 || header_.magic != journal_header::own_magic)
      fail(errc::bad_file, "'", path, "' is not an embshard journal");
    if (size_ < sizeof(header_) || header_.checksum != header_.own_checksum())
      fail(errc::bad_file, "'", path, "' is damaged: the header fails its checksum");
    if (header_.format == 0 || header_.format > journal_header::current_format)
      fail(errc::unsupported, "'", path, "' has format version ", header_.format,
           ", and this library reads up to version ", journal_header::current_format);
    if (size_ < header_.committed_bytes)
      fail(errc::bad_file, "'", path, "' is truncated: it has ", size_, " of its ", header_.committed_bytes, " bytes");
  }

  [[nodiscard]] const journal_header& header() const { return header_; }
  /// The same only for journals with the same first record and as much acknowledged. Never 0.
  [[nodiscard]] std::uint64_t mark() const {
    std::uint64_t first_checksum = 0;
    file_->read(sizeof(header_), std::as_writable_bytes(std::span(&first_checksum, 1)));
    return (header_.checksum ^ first_checksum) | 1;
  }

  /// Before any `next`.
  record_reader first() {
    record_reader record = record_at(*file_, header_.generation, {end_, size_});
    end_ = record.end();
    return record;
  }

  std::optional<record_reader> next() {
    if (end_ < header_.committed_bytes || end_ == sizeof(header_)) return first();
    std::optional<record_reader> record = try_record_at(*file_, header_.generation, {end_, size_});
    if (record) end_ = record->end();
    return record;
  }

  /// The record that `bytes` begin with, which must be whole.
  static record_reader record_at(const system::file& file, std::uint64_t generation, index_range bytes) {
    std::optional<record_reader> record = try_record_at(file, generation, bytes);
    if (!record) fail(errc::bad_file, place_of(file, bytes.begin), " fails its checksum");
    return std::move(*record);
  }

  /// Reads the rest of the records.
  std::uint64_t last_version() {
    std::uint64_t last = 0;
    for (auto record = next(); record; record = next()) last = record->version();
    return last;
  }

 private:
  static std::string place_of(const system::file& file, std::uint64_t offset) {
    return concat("'", file.path(), "' is damaged: the record at byte ", offset);
  }

  static std::optional<record_reader> try_record_at(const system::file& file, std::uint64_t generation,
                                                    index_range bytes) {
    std::vector<std::uint64_t> words(3);
    if (bytes.size() / 8 >= words.size()) file.read(bytes.begin, std::as_writable_bytes(std::span(words)));
    if (words[1] < words.size() || words[1] > bytes.size() / 8) return std::nullopt;
    words.resize(words[1]);
    file.read(bytes.begin, std::as_writable_bytes(std::span(words)));
    if (words[0] != XXH3_64bits_withSeed(&words[1], (words.size() - 1) * 8, generation + bytes.begin))
      return std::nullopt;
    return record_reader(std::move(words), bytes.begin, place_of(file, bytes.begin));
  }

  std::shared_ptr<const system::file> file_;
  std::uint64_t size_;
  journal_header header_;
  std::uint64_t end_ = sizeof(header_);
};

/// Over MPI, a rank's directory is within the model's, and has this name followed by its number.
inline constexpr const char* rank_prefix = "rank-";

/// Those that this process can see within `directory`.
inline std::vector<std::string> rank_directories(const std::string& directory) {
  std::vector<std::string> paths;
  if (directory.empty() || !system::exists(directory + "/.")) return paths;
  for (const std::string& name : system::names_in(directory)) {
    if (name.starts_with(rank_prefix) &&
        name.find_first_not_of("0123456789", std::string_view(rank_prefix).size()) == std::string::npos)
      paths.push_back(concat(directory, "/", name));
  }
  return paths;
}

/// For a model that starts at `version`. Any later updates in its directory were kept by other processes. Journals
/// whose marks are `in_use` are the model's own, and are not read, or every rank would read every other's.
inline void check_has_no_updates(const std::string& directory, std::uint64_t version = 0,
                                 std::span<const std::uint64_t> in_use = {}) {
  const auto check = [&](const std::string& path, const char* advice) {
    if (!system::exists(journal_path(path))) return;
    journal_reader journal(journal_path(path));
    if (std::find(in_use.begin(), in_use.end(), journal.mark()) != in_use.end()) return;
    if (const std::uint64_t last = journal.last_version(); last > version)
      fail(errc::invalid_argument, "'", path, "' has updates up to version ", last,
           ", which would be left out. Open it ", advice, ", or use an empty directory");
  };
  if (directory.empty()) return;
  check(directory, "as a live_collection");
  for (const std::string& path : rank_directories(directory))
    check(path, "as a live_mpi_collection, with each rank on the host that it had");
}

/// Replaces a file in one step with a header, `records` and `tail`. Returns the header.
inline journal_header write_records(const std::string& path, std::uint64_t generation, std::span<record_writer> records,
                                    std::span<const std::byte> tail = {}) {
  journal_header header{.generation = generation, .committed_bytes = sizeof(journal_header)};
  for (const record_writer& record : records) header.committed_bytes += record.bytes();
  atomic_file draft(path);
  draft.append(header.sealed());
  std::uint64_t end = sizeof(header);
  for (record_writer& record : records)
    draft.append(record.sealed(generation + std::exchange(end, end + record.bytes())));
  draft.append(tail);
  draft.publish();
  return header;
}

/// Adds records in two steps: `append` makes one durable, and it counts once it is acknowledged.
class journal_writer {
 public:
  /// Goes on after the first `end` bytes. They and the names beside them are made durable, since a process that was
  /// killed may not have.
  journal_writer(std::shared_ptr<const system::file> file, std::uint64_t generation, std::uint64_t end)
      : file_(std::move(file)), header_{.generation = generation, .committed_bytes = end} {
    file_->sync();
    system::file::sync_directory(system::directory_of(file_->path()));
    file_->write(0, header_.sealed());
    has_loose_end_ = file_->size() != end;
  }

  static journal_writer create(const std::string& path, std::uint64_t generation, std::span<record_writer> records) {
    const journal_header header = write_records(path, generation, records);
    return {std::make_shared<system::file>(system::file::open_for_update(path)), header};
  }

  [[nodiscard]] const std::shared_ptr<const system::file>& file() const { return file_; }
  [[nodiscard]] std::uint64_t bytes() const { return header_.committed_bytes; }
  [[nodiscard]] bool is_at(const std::string& path) const { return file_->is_at(path); }

  /// Removes for good whatever was appended and not acknowledged.
  void trim() {
    if (!has_loose_end_) return;
    file_->truncate(bytes());
    file_->sync();
    has_loose_end_ = false;
  }

  void append(record_writer& record) {
    trim();
    has_loose_end_ = true;
    file_->write(bytes(), record.sealed(header_.generation + bytes()));
    file_->sync();
    appended_ = record.bytes();
  }

  void acknowledge() noexcept {
    header_.committed_bytes += std::exchange(appended_, 0);
    has_loose_end_ = false;
    // The record counts without this, which only lets later damage to it be told from a crash.
    file_->try_write(0, header_.sealed());
  }

 private:
  journal_writer(std::shared_ptr<const system::file> file, journal_header header)
      : file_(std::move(file)), header_(header) {}

  std::shared_ptr<const system::file> file_;
  journal_header header_;
  std::uint64_t appended_ = 0;
  bool has_loose_end_ = false;
};

}  // namespace embshard::detail

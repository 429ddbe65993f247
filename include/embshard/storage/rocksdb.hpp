// The storage for sparse keys: an embedded RocksDB database. Needs RocksDB, which starts threads of its own.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "embshard/detail/storage/rocksdb_format.hpp"
#include "embshard/detail/storage/shard_name.hpp"
#include "embshard/detail/storage/stored_rows.hpp"

namespace embshard {

/// Rows under their numbers in the table. RocksDB reads on the calling thread, a block at a time, and allocates as it
/// does; a deadline can pass by the time of a few reads. For dense tables `direct_file` is several times faster.
class rocksdb_storage {
 public:
  struct options {
    /// The directory in which each shard gets a database, named as `direct_file` names its files. Without a path, the
    /// source must be a `rocksdb_matrix`, which is then read where it is.
    std::string path = {};
    file_access access = file_access::automatic;  ///< How the databases that it writes are read.
  };

  class session;

  rocksdb_storage(const options& settings, const shard_info& shard)
      : access_(settings.access), first_row_(shard.rows.begin), size_(shard.size), next_row_(shard.rows.begin) {
    if (!settings.path.empty()) {
      path_ = detail::concat(settings.path, "/", detail::file_name_of(shard), ".rocksdb");
      detail::system::make_directories(settings.path);
      writer_ = std::make_unique<detail::rocksdb_writer>(path_, shard);
      return;
    }
    if (shard.stored == nullptr || shard.stored->database == nullptr) {
      detail::fail(errc::invalid_argument,
                   "rocksdb_storage needs the path of a directory, unless the source is a rocksdb_matrix of ",
                   shard.precision, " rows");
    }
    reader_ = shard.stored->database;
    code_offset_ = shard.code_offset;
  }

  [[nodiscard]] bool has_rows() const { return reader_ != nullptr; }

  void append(const host_rows& rows) {
    writer_->append(rows, [&, this](std::size_t index) { return next_row_ + index; });
    next_row_ += rows.count;
  }

  void seal() {
    if (has_rows()) return;
    writer_->publish();
    reader_ = std::make_shared<detail::rocksdb_reader>(path_, access_);
    writer_.reset();
  }

  [[nodiscard]] session open() const;

 private:
  file_access access_;
  std::uint64_t first_row_;
  row_size size_;
  std::size_t code_offset_ = 0;
  std::uint64_t next_row_;
  std::string path_;
  std::unique_ptr<detail::rocksdb_writer> writer_;
  std::shared_ptr<const detail::rocksdb_reader> reader_;
};

class rocksdb_storage::session {
 public:
  explicit session(const rocksdb_storage& storage)
      : storage_(storage), keys_(most_keys), slices_(most_keys), values_(most_keys), statuses_(most_keys) {}

  void submit(std::span<row_request> requests) { waiting_ = requests; }
  void cancel() { waiting_ = {}; }

  bool advance(deadline limit) {
    const std::span<row_request> all = std::exchange(waiting_, {});
    const std::size_t count = std::min(all.size(), limit == no_deadline ? most_keys : keys_between_clocks);
    if (count != 0) read(all.first(count));
    waiting_ = all.subspan(count);
    return waiting_.empty();
  }

 private:
  static constexpr std::size_t most_keys = 1024;
  static constexpr std::size_t keys_between_clocks = 8;

  void read(std::span<row_request> requests) {
    const detail::rocksdb_reader& reader = *storage_.reader_;
    for (std::size_t i = 0; i < requests.size(); ++i) {
      keys_[i] = detail::rocksdb_key(storage_.first_row_ + requests[i].row);
      slices_[i] = keys_[i].slice();
      values_[i].Reset();
    }
    rocksdb::DB& database = reader.database();
    database.MultiGet({}, database.DefaultColumnFamily(), requests.size(), slices_.data(), values_.data(),
                      statuses_.data());
    const row_size stored = reader.info().size;
    for (std::size_t i = 0; i < requests.size(); ++i) {
      if (statuses_[i].IsNotFound()) {
        requests[i].state = row_state::absent;
        continue;
      }
      detail::check_rocksdb(statuses_[i], "read", reader.path());
      if (values_[i].size() != stored.total()) {
        detail::fail(errc::bad_file, "the database '", reader.path(), "' has ", values_[i].size(), " bytes for row ",
                     storage_.first_row_ + requests[i].row, ", not ", stored.total());
      }
      const auto* row = reinterpret_cast<const std::byte*>(values_[i].data());
      detail::copy_row({row + storage_.code_offset_, row + stored.codes}, storage_.size_, requests[i].destination,
                       requests[i].destination + storage_.size_.codes);
      requests[i].state = row_state::filled;
    }
  }

  const rocksdb_storage& storage_;
  std::span<row_request> waiting_;
  std::vector<detail::rocksdb_key> keys_;
  std::vector<rocksdb::Slice> slices_;
  std::vector<rocksdb::PinnableSlice> values_;
  std::vector<rocksdb::Status> statuses_;
};

inline rocksdb_storage::session rocksdb_storage::open() const { return session(*this); }

}  // namespace embshard

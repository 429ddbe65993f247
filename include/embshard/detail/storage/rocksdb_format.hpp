// A table as a RocksDB database, as docs/file-format.md specifies it: opening one, and writing one whole or not at all.
#pragma once

#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>
#include <rocksdb/write_batch.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>

#include "embshard/detail/os/calls.hpp"
#include "embshard/detail/os/write_lock.hpp"
#include "embshard/storage/storage.hpp"

namespace embshard::detail {

/// Big-endian, so that keys sort as numbers.
struct rocksdb_key {
  std::array<char, 8> bytes{};

  rocksdb_key() = default;
  explicit rocksdb_key(std::uint64_t row) { store_unaligned(bytes.data(), __builtin_bswap64(row)); }
  [[nodiscard]] rocksdb::Slice slice() const { return {bytes.data(), bytes.size()}; }
};

inline constexpr const char* rocksdb_header_key = "embshard.table";

/// The value under that key starts with this. The precision's name follows, a zero, and the table's name.
struct rocksdb_header {
  static constexpr std::uint64_t current_version = 1;

  std::uint64_t version, table_rows, dim;
  index_range rows, columns;
  row_size size;
};

inline void check_rocksdb(const rocksdb::Status& status, const char* action, const std::string& path) {
  if (status.ok()) return;
  const errc code = status.IsCorruption()                            ? errc::bad_file
                    : status.IsPathNotFound() || status.IsNotFound() ? errc::not_found
                                                                     : errc::io;
  fail(code, "cannot ", action, " the database '", path, "': ", status.ToString());
}

/// What RocksDB's functions that open a database fill in.
using opened_rocksdb = std::conditional_t<(ROCKSDB_MAJOR >= 10), std::unique_ptr<rocksdb::DB>, rocksdb::DB*>;

/// Codes do not compress, and a cache of rows holds more that is useful than one of blocks.
inline rocksdb::Options rocksdb_options() {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;  // The last that RocksDB 7 reads.
  table.checksum = rocksdb::kXXH3;
  table.no_block_cache = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = std::size_t{32} << 20;
  options.table_cache_numshardbits = 0;  // Or each of 64 shards could keep a file open, whatever the limit.
  options.stats_dump_period_sec = options.stats_persist_period_sec = 0;
  return options;
}

/// Opened for reading, which writes nothing.
class rocksdb_reader {
 public:
  rocksdb_reader(std::string path, file_access access) : path_(std::move(path)) {
    rocksdb::Status status = open(access != file_access::buffered);
    if (!status.ok() && access == file_access::automatic) status = open(false);
    check_rocksdb(status, "open", path_);

    std::string value;
    status = database_->Get({}, rocksdb_header_key, &value);
    if (status.IsNotFound()) fail(errc::bad_file, "the database '", path_, "' is not an embshard table");
    check_rocksdb(status, "read", path_);
    info_ = parse(value, path_);
  }

  static shard_info parse(std::string_view value, const std::string& path) {
    const std::size_t end_of_name = value.find('\0', sizeof(rocksdb_header));
    const auto header =
        end_of_name == std::string::npos ? rocksdb_header{} : load_unaligned<rocksdb_header>(value.data());
    if (header.version > rocksdb_header::current_version) {
      fail(errc::unsupported, "the database '", path, "' has format version ", header.version,
           ", and this library reads version ", rocksdb_header::current_version);
    }
    if (header.version == 0 || header.dim == 0 || header.dim > max_dim || header.table_rows > std::uint64_t{1} << 63)
      fail(errc::bad_file, "the database '", path, "' is damaged: its header is impossible");
    return {std::string(value.substr(end_of_name + 1)),
            std::string(value.substr(sizeof(header), end_of_name - sizeof(header))),
            header.dim,
            header.rows,
            header.columns,
            header.size,
            header.table_rows};
  }

  [[nodiscard]] rocksdb::DB& database() const { return *database_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const shard_info& info() const { return info_; }

 private:
  rocksdb::Status open(bool is_direct) {
    rocksdb::Options options = rocksdb_options();
    options.use_direct_reads = is_direct;
    options.max_open_files = most_open_files();
    std::error_code ignored;
    opened_rocksdb opened{};
    rocksdb::Status status = rocksdb::DB::OpenForReadOnly(options, std::filesystem::absolute(path_, ignored), &opened);
    database_ = std::unique_ptr<rocksdb::DB>(std::exchange(opened, nullptr));
    return status;
  }

  /// All, which is -1, unless they are too many: that is faster, and outlasts a replacement of the database. A file
  /// that is opened later could be a namesake from the replacement, which RocksDB notices only since version 7.7.
  [[nodiscard]] int most_open_files() const {
    const std::size_t share = system::descriptor_limit() / 4;
    std::size_t files = 0;
    std::error_code fault;
    for (std::filesystem::directory_iterator file(path_, fault), end; file != end; file.increment(fault))
      files += file->path().native().ends_with(".sst") ? 1U : 0U;
    return files <= share || ROCKSDB_MAJOR * 100 + ROCKSDB_MINOR < 707 ? -1 : static_cast<int>(share);
  }

  std::string path_;
  std::unique_ptr<rocksdb::DB> database_;
  shard_info info_;
};

/// Fills a draft folder, which takes the place of `path` when it is whole.
class rocksdb_writer {
 public:
  rocksdb_writer(const std::string& path, const shard_info& shard)
      : lock_(path.substr(0, path.find_last_not_of('/') + 1)),
        draft_(lock_.draft_path()),
        size_(shard.size),
        row_(size_.total(), '\0') {
    std::error_code ignored;
    if (system::exists(path) &&
        !(std::filesystem::is_directory(path, ignored) && std::filesystem::is_empty(path, ignored)))
      refuse_unless_ours(path);
    if (!lock_.abandoned_draft().empty()) destroy(lock_.abandoned_draft());
    rocksdb::Options options = rocksdb_options();
    options.create_if_missing = true;
    options.target_file_size_base = std::uint64_t{1} << 30;  // A reader needs a descriptor for each file.
    options.max_open_files = 20;                             // The least that RocksDB takes.
    opened_rocksdb made{};
    const rocksdb::Status status = rocksdb::DB::Open(options, draft_, &made);
    database_ = std::unique_ptr<rocksdb::DB>(std::exchange(made, nullptr));
    if (!status.ok()) destroy(draft_);
    check(status);
    const rocksdb_header header{
        rocksdb_header::current_version, shard.table_rows, shard.dim, shard.rows, shard.columns, shard.size};
    header_ =
        std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + shard.precision + '\0' + shard.table;
  }

  rocksdb_writer(const rocksdb_writer&) = delete;
  rocksdb_writer& operator=(const rocksdb_writer&) = delete;
  /// After `publish`, the draft's name is that of the old database.
  ~rocksdb_writer() {
    database_.reset();
    destroy(draft_);
  }

  /// `key_of(i)` is the key of `rows[i]`.
  void append(const host_rows& rows, function_ref<std::uint64_t(std::size_t)> key_of) {
    rocksdb::WriteBatch batch;
    auto* bytes = reinterpret_cast<std::byte*>(row_.data());
    for (std::size_t i = 0; i < rows.count; ++i) {
      copy_row(rows[i], size_, bytes, bytes + size_.codes);
      check(batch.Put(rocksdb_key(key_of(i)).slice(), row_));
    }
    check(database_->Write(unlogged(), &batch));
  }

  /// Compacts, so that a row takes one read.
  void publish() {
    check(database_->Put(unlogged(), rocksdb_header_key, header_));
    check(database_->Flush({}));
    rocksdb::CompactRangeOptions merging;
    // Keys that came in order would otherwise stay in the small files of the write buffer.
    merging.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    check(database_->CompactRange(merging, nullptr, nullptr));
    check(database_->Close());
    database_.reset();
    system::file::sync_directory(draft_);
    (system::exists(lock_.target()) ? system::swap_names : system::rename)(draft_, lock_.target());
    system::file::sync_directory(system::directory_of(lock_.target()));
  }

 private:
  static void destroy(const std::string& path) noexcept {
    if (system::exists(path)) rocksdb::DestroyDB(path, {}).PermitUncheckedError();
  }

  static void refuse_unless_ours(const std::string& path) {
    try {
      const rocksdb_reader old(path, file_access::buffered);
    } catch (const error& cause) {
      fail(errc::io, "'", path,
           "' exists and is no sound embshard database, so remove it first if it is to be replaced: ", cause.what());
    }
  }

  static rocksdb::WriteOptions unlogged() {
    rocksdb::WriteOptions options;
    options.disableWAL = true;
    return options;
  }

  void check(const rocksdb::Status& status) const { check_rocksdb(status, "write", lock_.path()); }

  write_lock lock_;
  std::string draft_;
  row_size size_;
  std::string row_, header_;
  std::unique_ptr<rocksdb::DB> database_;
};

}  // namespace embshard::detail

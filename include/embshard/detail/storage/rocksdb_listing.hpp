// All that a database holds, so that updates can be tied to it. Needs RocksDB.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/os/file_stamp.hpp"
#include "embshard/detail/storage/rocksdb_format.hpp"
#include "embshard/detail/storage/stored_rows.hpp"

namespace embshard::detail {

class rocksdb_listing final : public key_listing {
 public:
  explicit rocksdb_listing(std::shared_ptr<const rocksdb_reader> reader) : reader_(std::move(reader)) {}

  /// A database gets a random identity, each write gets a number, and its files never change. Its copies share the
  /// identity and count on alike, but whoever opens one to write gives it a new file `CURRENT`.
  [[nodiscard]] std::string edition() const override {
    rocksdb::DB& database = reader_->database();
    std::string text;
    if (!database.GetDbIdentity(text).ok() || text.empty()) return {};
    std::vector<rocksdb::LiveFileMetaData> files;
    database.GetLiveFilesMetaData(&files);
    for (const rocksdb::LiveFileMetaData& file : files) text += concat(" ", file.name, " ", file.size);
    struct stat status{};
    if (::stat((reader_->path() + "/CURRENT").c_str(), &status) != 0) return {};
    const auto current = system::file_stamp::from(status);
    return concat(text, " ", database.GetLatestSequenceNumber(), " ", current.inode, " ", current.changed_ns);
  }

  void scan(index_range keys, function_ref<void(std::span<const std::byte>)> take) const override {
    rocksdb::ReadOptions options;
    options.readahead_size = std::size_t{1} << 20;
    const std::unique_ptr<rocksdb::Iterator> entry(reader_->database().NewIterator(options));
    const rocksdb_key first(keys.begin), end(keys.end);
    for (entry->Seek(first.slice()); entry->Valid() && entry->key().compare(end.slice()) < 0; entry->Next()) {
      if (entry->key().size() != first.bytes.size()) continue;
      for (const rocksdb::Slice part : {entry->key(), entry->value()})
        take(std::as_bytes(std::span(part.data(), part.size())));
    }
    check_rocksdb(entry->status(), "read", reader_->path());
  }

 private:
  std::shared_ptr<const rocksdb_reader> reader_;
};

}  // namespace embshard::detail

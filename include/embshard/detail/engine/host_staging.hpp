// One batch's rows on their way from storages to host memory, with the sessions and the scratch that this takes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/detail/engine/row_fetcher.hpp"

namespace embshard::detail {

class host_staging {
 public:
  host_staging(const snapshot& table, read_context context, const reader_context& reader, std::size_t max_ids)
      : table_(table),
        context_(std::move(context)),
        refs_(context_.memory),
        rows_(context_.memory),
        fetcher_(
            table, [&, this](const band& /*columns*/, const slice& part) { return route{part.owner->open(context_)}; },
            context_, reader) {
    reserve(max_ids);
  }

  [[nodiscard]] read_context& context() { return context_; }
  [[nodiscard]] const read_context& context() const { return context_; }
  [[nodiscard]] row_fetcher& fetcher() { return fetcher_; }

  void submit(index_span ids, const id_resolver& resolver, bool borrows) {
    reserve(ids.size());
    fetcher_.start({ids.size(), refs_.data(), ids.size(), {rows_.data(), rows_.data(), rows_.size()}, borrows});
    // Below this, an id is simply its row.
    const std::uint64_t plain_ids = resolver.is_plain() ? table_.rows : 0;
    fetcher_.submit({0, ids.size()}, [ids, plain_ids, &resolver](std::size_t position) {
      const std::int64_t id = ids[position];
      return static_cast<std::uint64_t>(id) < plain_ids ? id : resolver.row_of(id);
    });
  }

 private:
  void reserve(std::size_t ids) {
    fetcher_.reserve(ids);
    refs_.reserve(ids * table_.bands.size());
    rows_.reserve(fetcher_.staging_bytes(ids));
  }

  const snapshot& table_;
  read_context context_;
  buffer<row_ref> refs_;
  buffer<std::byte> rows_;
  row_fetcher fetcher_;
};

/// Ends a fetcher's batch when it goes out of scope.
class batch_guard {
 public:
  explicit batch_guard(row_fetcher& fetcher) : fetcher_(fetcher) {}
  batch_guard(const batch_guard&) = delete;
  batch_guard& operator=(const batch_guard&) = delete;
  ~batch_guard() { fetcher_.finish(); }

 private:
  row_fetcher& fetcher_;
};

}  // namespace embshard::detail

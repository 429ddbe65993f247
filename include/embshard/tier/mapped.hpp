// The tier of rows that are mapped from the source's files, so that processes share one copy in the page cache.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "embshard/storage/stored_rows.hpp"
#include "embshard/tier/tier.hpp"

namespace embshard {
namespace detail {

class mapped_run {
 public:
  index_range rows;  ///< Those of the run that the shard has.

  mapped_run(const row_run& run, index_range wanted, std::size_t row_bytes, bool preloads)
      : rows(run.rows.within(wanted)),
        run_(run),
        first_block_(run.block_of(rows.begin)),
        pages_(map(run, run.span_of(rows, {0, row_bytes}), preloads)),
        checked_(run.is_sound == nullptr ? 0 : (run.block_of(rows.end - 1) - first_block_) / 64 + 1) {}

  /// From one row to the next, unless they are in blocks.
  [[nodiscard]] std::optional<std::size_t> even_stride() const {
    if (!run_.shared.empty()) return 0;
    return run_.is_sound == nullptr ? std::optional(run_.block_bytes) : std::nullopt;
  }

  /// Checks a block when it is first used.
  [[nodiscard]] const std::byte* find(std::uint64_t row) const {
    if (run_.block_rows == 1 && checked_.empty()) return pages_.at(run_.offset_of_block(row - run_.rows.begin));
    if (!checked_.empty()) {
      const std::uint64_t block = run_.block_of(row);
      std::atomic<std::uint64_t>& bits = checked_[(block - first_block_) / 64];
      const std::uint64_t bit = std::uint64_t{1} << (block - first_block_) % 64;
      if ((bits.load(std::memory_order_relaxed) & bit) == 0) [[unlikely]] {
        run_.check(row, pages_.at(run_.offset_of_block(block)));
        bits.fetch_or(bit, std::memory_order_relaxed);
      }
    }
    return pages_.at(run_.offset_of_row(row));
  }

 private:
  static system::mapping map(const row_run& run, index_range span, bool preloads) {
    if (const std::uint64_t size = run.file->size(); size < span.end)
      fail(errc::bad_file, "'", run.file->path(), "' is truncated: it has ", size, " bytes, and its rows need ",
           span.end);
    return {*run.file, span.begin, span.end, preloads};
  }

  row_run run_;
  std::uint64_t first_block_;
  system::mapping pages_;
  mutable std::vector<std::atomic<std::uint64_t>> checked_;
};

}  // namespace detail

/// Maps the files of the table's source read-only, and pools straight from them. The source must be as `in_place`
/// needs it. A table file's blocks are checked when this process first uses them.
///
/// A page that is not in memory stalls the lookup, whatever its deadline; and one that cannot be read, or a file that
/// is cut short while it is mapped, ends the process with SIGBUS. Replacing a file by a rename is safe.
struct mapped {
  static constexpr std::string_view name = "mapped";

  struct options {
    bool preloads = false;  ///< Whether to read all its pages in while the table is built.
  };

  class shard {
   public:
    shard(const options& settings, const shard_info& info)
        : first_row_(info.rows.begin), size_(info.size), code_offset_(info.code_offset) {
      const detail::stored_rows& stored = detail::files_of_source(info, "the mapped tier");
      param_offset_ = stored.size.codes;
      const auto map = [&](const std::vector<detail::row_run>& runs, std::size_t bytes,
                           std::vector<detail::mapped_run>& into) {
        for (const detail::row_run& run : runs) {
          if (!run.rows.within(info.rows).empty()) into.emplace_back(run, info.rows, bytes, settings.preloads);
        }
      };
      map(stored.runs, stored.run_bytes(), runs_);
      map(stored.param_runs, stored.size.params, param_runs_);
      if (runs_.size() != 1 || param_runs_.size() > 1) return;
      const auto stride = runs_[0].even_stride(),
                 param_stride = param_runs_.empty() ? stride : param_runs_[0].even_stride();
      if (stride && param_stride) dense_ = {find(0).codes, *stride, find(0).params, *param_stride, info.rows.size()};
    }

    [[nodiscard]] bool has_rows() const { return true; }
    void append(const host_rows& /*rows*/) {}
    void seal() {}
    [[nodiscard]] std::unique_ptr<detail::any_session> open(read_context& /*context*/) const {
      return std::make_unique<session>(*this);
    }

   private:
    class session final : public detail::any_session {
     public:
      explicit session(const shard& rows) : rows_(rows) {}

      std::span<detail::wanted_row> lend(std::span<detail::wanted_row> wanted, row_ref* refs) override {
        for (const detail::wanted_row& item : wanted) refs[item.position] = rows_.find(item.row);
        return {};
      }

      [[nodiscard]] std::optional<host_rows> dense_view_for(index_span /*ids*/) const override { return rows_.dense_; }

      void submit(std::span<row_request> requests) override {
        for (row_request& request : requests) {
          detail::copy_row(rows_.find(request.row), rows_.size_, request.destination,
                           request.destination + rows_.size_.codes);
          request.state = row_state::filled;
        }
      }

      bool advance(deadline /*limit*/) override { return true; }

     private:
      const shard& rows_;
    };

    [[nodiscard]] row_ref find(std::uint64_t own_row) const {
      const std::uint64_t row = first_row_ + own_row;
      const std::byte* start = detail::run_of(runs_, row).find(row);
      return {start + code_offset_,
              param_runs_.empty() ? start + param_offset_ : detail::run_of(param_runs_, row).find(row)};
    }

    std::uint64_t first_row_;
    row_size size_;
    std::size_t code_offset_, param_offset_ = 0;
    std::vector<detail::mapped_run> runs_, param_runs_;
    std::optional<host_rows> dense_;
  };
};

}  // namespace embshard

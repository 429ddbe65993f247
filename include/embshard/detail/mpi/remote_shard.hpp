// The two ends of a shard that one rank reads and another owns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "embshard/detail/engine/owner_pooling.hpp"
#include "embshard/detail/mpi/mailbox.hpp"

namespace embshard::detail {

/// To a reader it is a storage, whose reads end when the ranks have exchanged their mail.
class remote_shard final : public any_shard {
 public:
  remote_shard(mailbox& mail, std::size_t rank, std::uint64_t number, row_size size, std::size_t columns)
      : mail_(mail), rank_(rank), number_(number), size_(size), columns_(columns) {}

  [[nodiscard]] bool has_rows() const override { return true; }
  void append(const host_rows& /*rows*/) override {}
  shard_access seal() override { return {shard_place::storage}; }
  [[nodiscard]] std::unique_ptr<any_session> open(read_context& /*context*/) const override {
    return std::make_unique<session>(*this);
  }
  [[nodiscard]] shard_pooler* open_pooler() const override { return new pooler(*this); }

 private:
  class session final : public any_session {
   public:
    explicit session(const remote_shard& shard) : shard_(shard) {}

    void submit(std::span<row_request> requests) override {
      requests_ = requests;
      ticket_ = shard_.mail_.post(shard_.rank_, {shard_.number_, requests.size()},
                                  [&](std::size_t i) { return requests[i].row; });
    }

    /// The answer is the rows, and then a byte for each that says whether it is absent.
    bool advance(deadline /*limit*/) override {
      const std::byte* rows = shard_.mail_.answer_to(ticket_).second.data();
      const std::size_t bytes = shard_.size_.total();
      for (std::size_t i = 0; i < requests_.size(); ++i) {
        std::copy_n(rows + i * bytes, bytes, requests_[i].destination);
        requests_[i].state = rows[requests_.size() * bytes + i] == std::byte{0} ? row_state::filled : row_state::absent;
      }
      return true;
    }

   private:
    const remote_shard& shard_;
    std::span<row_request> requests_;
    mailbox::ticket ticket_{};
  };

  class pooler final : public shard_pooler {
   public:
    explicit pooler(const remote_shard& shard) : shard_(shard) {}

    void submit(const bag_batch& bags, const table_changes* /*changes*/) override {
      ticket_ = shard_.mail_.post(
          shard_.rank_, {shard_.number_, bags.ids().size(), bags.size(), bags.weights().size()},
          [&](std::size_t i) { return static_cast<std::uint64_t>(bags.ids()[i]); }, bags.bounds(), bags.weights());
    }

    partial_sums collect(on_miss absent) override {
      const auto& [head, bytes] = shard_.mail_.answer_to(ticket_);
      if (head.result.missing != 0 && absent == on_miss::raise)
        fail(errc::not_found, head.result.missing, " rows are not stored on rank ", shard_.rank_);
      return {bytes.data(), shard_.columns_, head.result};
    }

    void cancel() noexcept override {}

   private:
    const remote_shard& shard_;
    mailbox::ticket ticket_{};
  };

  mailbox& mail_;
  std::size_t rank_;
  std::uint64_t number_;
  row_size size_;
  std::size_t columns_;
};

/// Answers for some rows and columns of a table on this rank.
class shard_server {
 public:
  /// `first_id` is what `table` calls the shard's first row.
  shard_server(const std::shared_ptr<const snapshot>& table, std::uint64_t first_id, index_range columns,
               const reader_options& options, read_context& queue)
      : table_(table),
        reader_(std::make_shared<const feature_list>(features_of_table(table)),
                {.reader = options, .shared_queue = &queue}),
        first_id_(static_cast<std::int64_t>(first_id)),
        columns_(columns) {}

  answer serve(const asked& next, const table_changes& changes, word_list& message) {
    reader_.use_changes([&](std::size_t /*table*/) { return &changes; });
    ids_.resize(next.ids.size());
    std::transform(next.ids.begin(), next.ids.end(), ids_.begin(),
                   [&, this](std::int64_t id) { return first_id_ + id; });
    return next.head.bags == 0 ? send_rows(message) : send_sums(next, message);
  }

 private:
  answer send_rows(word_list& message) {
    const row_format& format = table_->format;
    const row_size whole = format.size(table_->dim), own{format.code_bytes(columns_.size()), whole.params};
    const std::span<std::byte> out = extend<std::byte>(message, ids_.size() * (own.total() + 1));
    const std::span mask(reinterpret_cast<std::uint8_t*>(out.data() + ids_.size() * own.total()), ids_.size());
    rows_.resize(ids_.size() * whole.total());
    const lookup_result result = reader_.copy(ids_, rows_, {}, {}, {.mask = mask});
    const host_rows rows = row_geometry({}, whole, ids_.size()).view(rows_.data());
    row_geometry({}, own, ids_.size()).store(rows.slice(0, rows.count, format.code_bytes(columns_.begin)), out.data());
    return {out.size(), 0, result};
  }

  answer send_sums(const asked& next, word_list& message) {
    const std::size_t bags = next.lengths.size(), row_bytes = columns_.size() * sizeof(float);
    sums_.resize(bags * table_->dim);
    const lookup_result result = reader_.look_up(bag_batch::from_lengths(ids_, next.lengths, next.weights),
                                                 reduction::sum, host_output(sums_).matrix(), {}, {});
    const std::span<std::byte> out = extend<std::byte>(message, bags * row_bytes);
    for (std::size_t bag = 0; bag < bags; ++bag)
      std::memcpy(&out[bag * row_bytes], &sums_[bag * table_->dim + columns_.begin], row_bytes);
    return {out.size(), 0, result};
  }

  std::shared_ptr<const snapshot> table_;
  staged_batch reader_;
  std::int64_t first_id_;
  index_range columns_;
  std::vector<std::int64_t> ids_;
  std::vector<std::byte> rows_;
  std::vector<float> sums_;
};

}  // namespace embshard::detail

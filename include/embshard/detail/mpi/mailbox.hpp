// One batch's questions to the ranks that own shards, and their answers: an all-to-all each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "embshard/core/lookup.hpp"
#include "embshard/detail/mpi/communicator.hpp"

namespace embshard::detail {

/// Its ids follow, and for sums their bags' lengths and any weights.
struct question {
  std::uint64_t shard;  ///< Numbered over the whole model.
  std::uint64_t ids;
  std::uint64_t bags = 0;  ///< 0 to ask for rows.
  std::uint64_t weights = 0;
};

struct asked {
  question head;
  std::span<const std::int64_t> ids, lengths;
  std::span<const float> weights;
};

/// Its bytes follow: rows, sums, or the text of an error.
struct answer {
  std::uint64_t bytes = 0;
  std::uint64_t failure = 0;  ///< An `errc` plus one.
  lookup_result result = {};
};

/// Appends room for `count` values.
template <class T>
std::span<T> extend(word_list& message, std::size_t count) {
  const std::size_t start = message.size();
  message.resize(start + ceil_div(count * sizeof(T), sizeof(std::uint64_t)));
  return {reinterpret_cast<T*>(message.data() + start), count};
}

/// Takes `count` values off the front.
template <class T>
std::span<const T> consume(std::span<const std::uint64_t>& message, std::size_t count) {
  const auto* start = reinterpret_cast<const T*>(message.data());
  message = message.subspan(ceil_div(count * sizeof(T), sizeof(std::uint64_t)));
  return {start, count};
}

class mailbox {
 public:
  /// Appends its bytes to the message.
  using server = function_ref<answer(const asked&, word_list& message)>;

  struct ticket {
    std::size_t rank, number;
  };

  explicit mailbox(communicator& ranks)
      : ranks_(ranks),
        questions_(ranks.ranks()),
        answers_(ranks.ranks()),
        received_(ranks.ranks()),
        posted_(ranks.ranks()) {}

  void clear() {
    for (word_list& message : questions_) message.clear();
    std::fill(posted_.begin(), posted_.end(), 0);
  }

  /// `id_at(i)` gives each id.
  template <class IdAt>
  ticket post(std::size_t rank, const question& head, IdAt id_at, index_span lengths = {},
              std::span<const float> weights = {}) {
    word_list& message = questions_[rank];
    std::memcpy(extend<std::byte>(message, sizeof(head)).data(), &head, sizeof(head));
    for (std::size_t i = 0; i < head.ids; ++i) message.push_back(id_at(i));
    for (std::size_t bag = 0; bag < lengths.size(); ++bag) message.push_back(static_cast<std::uint64_t>(lengths[bag]));
    if (!weights.empty())
      std::memcpy(extend<std::byte>(message, weights.size_bytes()).data(), weights.data(), weights.size_bytes());
    return {rank, posted_[rank]++};
  }

  /// Collective. A question that `serve` cannot answer is an error for the rank that asked it, and for no other.
  void exchange(server serve) {
    ranks_.exchange(questions_, incoming_, [] {});
    ranks_.exchange(answers_, incoming_, [&, this] {
      for (std::size_t peer = 0; peer < ranks_.ranks(); ++peer) {
        answers_[peer].clear();
        for (auto left = ranks_.from(peer, incoming_); !left.empty();) answer_next(left, answers_[peer], serve);
      }
    });
    for (std::size_t peer = 0; peer < ranks_.ranks(); ++peer) {
      received_[peer].clear();
      for (auto left = ranks_.from(peer, incoming_); !left.empty();) {
        const auto head = load_unaligned<answer>(consume<std::byte>(left, sizeof(answer)).data());
        received_[peer].emplace_back(head, consume<std::byte>(left, head.bytes));
      }
    }
  }

  /// Throws what the owner met.
  [[nodiscard]] const std::pair<answer, std::span<const std::byte>>& answer_to(ticket asked_for) const {
    const auto& found = received_[asked_for.rank].at(asked_for.number);
    if (found.first.failure == 0) return found;
    fail(static_cast<errc>(found.first.failure - 1), "on rank ", asked_for.rank, ", ",
         std::string_view(reinterpret_cast<const char*>(found.second.data()), found.second.size()));
  }

 private:
  static void answer_next(std::span<const std::uint64_t>& left, word_list& message, server serve) {
    const auto head = load_unaligned<question>(consume<std::byte>(left, sizeof(question)).data());
    const asked next{head, consume<std::int64_t>(left, head.ids), consume<std::int64_t>(left, head.bags),
                     consume<float>(left, head.weights)};
    const std::size_t start = message.size();
    extend<std::byte>(message, sizeof(answer));
    answer given;
    try {
      given = serve(next, message);
    } catch (...) {
      const error cause = current_error();
      const std::string_view text = cause.what();
      message.resize(start + sizeof(answer) / sizeof(std::uint64_t));
      text.copy(extend<char>(message, text.size()).data(), text.size());
      given = {text.size(), static_cast<std::uint64_t>(cause.code()) + 1};
    }
    store_unaligned(&message[start], given);
  }

  communicator& ranks_;
  std::vector<word_list> questions_, answers_;
  word_list incoming_;
  std::vector<std::vector<std::pair<answer, std::span<const std::byte>>>> received_;
  std::vector<std::size_t> posted_;
};

}  // namespace embshard::detail

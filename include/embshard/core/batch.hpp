// The input of a lookup: ids, and how they are grouped into bags.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>

#include "embshard/core/bits.hpp"
#include "embshard/core/error.hpp"

namespace embshard {
namespace detail {

/// The element type of anything with contiguous storage, such as a vector, a span or an array.
template <class Range>
using element_of = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

template <class T>
concept index_type = std::signed_integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

inline std::size_t whole_bags(std::size_t ids, std::size_t bag_size) {
  if (bag_size == 0 || ids % bag_size != 0) fail(errc::bad_offsets, ids, " ids do not make whole bags of ", bag_size);
  return ids / bag_size;
}

}  // namespace detail

/// A view of 32- or 64-bit signed integers in host memory. It converts from a vector, span or array.
class index_span {
 public:
  index_span() = default;

  /// Views a range of `int32_t` or `int64_t`, which must outlive the view.
  template <class Range>
    requires detail::index_type<detail::element_of<const Range>>
  index_span(const Range& range)
      : data_(reinterpret_cast<const std::byte*>(std::data(range))),
        size_(std::size(range)),
        wide_(sizeof(detail::element_of<const Range>) == 8) {}

  /// Returns the number of entries.
  [[nodiscard]] std::size_t size() const { return size_; }
  /// Returns whether the entries have 64 bits.
  [[nodiscard]] bool is_wide() const { return wide_; }
  /// Returns the address of entry `index`.
  [[nodiscard]] const std::byte* at(std::size_t index) const { return data_ + index * (wide_ ? 8 : 4); }

  /// Returns a view of `count` entries from `first` on, which must all exist.
  [[nodiscard]] index_span subspan(std::size_t first, std::size_t count) const {
    index_span part = *this;
    part.data_ = at(first);
    part.size_ = count;
    return part;
  }

  /// Returns entry `index`, without checking that it exists.
  std::int64_t operator[](std::size_t index) const {
    return wide_ ? load_unaligned<std::int64_t>(at(index)) : load_unaligned<std::int32_t>(at(index));
  }

 private:
  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  bool wide_ = true;
};

/// Ids grouped into bags, each of which pools to one output row. A view: it copies nothing.
/// `weights` is empty, or has one factor for each id.
class bag_batch {
 public:
  /// The ways of saying where bags start and end, which decide what `bounds()` holds.
  enum class grouping : std::uint8_t { offsets, lengths, fixed };

  /// Bag `b` is `ids[offsets[b] .. offsets[b + 1])`. Offsets start at 0, never fall and end at `ids.size()`.
  bag_batch(index_span ids, index_span offsets, std::span<const float> weights = {})
      : ids_(ids), bounds_(offsets), weights_(weights), size_(offsets.size() == 0 ? 0 : offsets.size() - 1) {}

  /// Bag `b` is the next `lengths[b]` ids. The lengths add up to `ids.size()`.
  static bag_batch from_lengths(index_span ids, index_span lengths, std::span<const float> weights = {}) {
    bag_batch bags(ids, lengths, weights);
    bags.grouping_ = grouping::lengths;
    bags.size_ = lengths.size();
    return bags;
  }

  /// Every bag is the next `bag_size` ids. Throws unless `bag_size` is positive and divides `ids.size()`.
  static bag_batch fixed(index_span ids, std::size_t bag_size, std::span<const float> weights = {}) {
    bag_batch bags(ids, {}, weights);
    bags.grouping_ = grouping::fixed;
    bags.size_ = detail::whole_bags(ids.size(), bag_size);
    bags.bag_size_ = bag_size;
    return bags;
  }

  /// Returns the number of bags.
  [[nodiscard]] std::size_t size() const { return size_; }
  /// Returns the ids of all bags, one bag after another.
  [[nodiscard]] index_span ids() const { return ids_; }
  /// Returns one weight for each id, or an empty span if the batch has none.
  [[nodiscard]] std::span<const float> weights() const { return weights_; }
  /// Returns whether the bags were given by offsets, by lengths or by a fixed size.
  [[nodiscard]] grouping grouped_by() const { return grouping_; }
  /// The offsets or the lengths; empty for fixed-size bags.
  [[nodiscard]] index_span bounds() const { return bounds_; }

  /// The number of ids in `bag`. Meaningful once the bounds have been checked.
  [[nodiscard]] std::size_t length(std::size_t bag) const {
    if (grouping_ == grouping::fixed) return bag_size_;
    return static_cast<std::size_t>(grouping_ == grouping::lengths ? bounds_[bag] : bounds_[bag + 1] - bounds_[bag]);
  }

 private:
  index_span ids_;
  index_span bounds_;
  std::span<const float> weights_;
  std::size_t size_;
  std::size_t bag_size_ = 0;
  grouping grouping_ = grouping::offsets;
};

/// How the rows of a bag become one. An empty bag gives zeros. `max` takes no weights.
enum class pooling : std::uint8_t { sum, mean, max };
/// Pools a bag by adding its rows, each times its weight.
inline constexpr pooling sum = pooling::sum;
/// Pools a bag by dividing its sum by its number of ids, not counting the padding id.
inline constexpr pooling mean = pooling::mean;
/// Pools a bag by taking the greatest value of each column.
inline constexpr pooling max = pooling::max;

}  // namespace embshard

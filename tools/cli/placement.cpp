#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/placement.hpp"
#include "embshard/detail/base/byte_sizes.hpp"
#include "embshard/sharding/strategies.hpp"

namespace embshard::tools {

placement::placement(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  std::istringstream pieces(compact);
  for (std::string piece; std::getline(pieces, piece, ',');) add_piece(piece);

  if (given_sizes_ != 0 && given_shares_ != 0) throw usage_error("--place: give shares or sizes, not both");
  if (given_sizes_ != 0) return;
  // Wide enough for thirds written as 33.3%.
  const double total = std::accumulate(shares_.begin(), shares_.end(), 0.0);
  if (std::abs(total - 100) > 0.11) {
    std::ostringstream message;
    message << "--place: the shares add up to " << total << "%, not 100%";
    throw usage_error(message.str());
  }
}

void placement::add_piece(std::string_view piece) {
  constexpr std::array<std::string_view, 4> names = {"hbm", "cpu", "ssd", "mapped"};  // In the order of `tier_index`.
  const std::size_t colon = piece.find(':');
  const auto* tier = std::find(names.begin(), names.end(), piece.substr(0, colon));
  if (tier == names.end()) {
    throw usage_error(
        detail::concat("--place: the tier '", piece.substr(0, colon), "' is none of hbm, cpu, mapped and ssd"));
  }
  double share = 100;
  std::optional<std::uint64_t> size = ~std::uint64_t{0};
  if (colon != std::string_view::npos && piece.ends_with('B')) {
    ++given_sizes_;
    size = detail::parse_bytes(piece.substr(colon + 1));
    if (!size) throw usage_error(detail::concat("--place: '", piece, "' has no size such as 8GiB or 1.5TB"));
  } else if (colon != std::string_view::npos) {
    ++given_shares_;
    const char* end = piece.data() + piece.size() - (piece.ends_with('%') ? 1 : 0);
    const auto [stop, status] = std::from_chars(piece.data() + colon + 1, end, share);
    if (status != std::errc{} || stop != end || std::isnan(share) || share < 0 || share > 100) {
      throw usage_error(detail::concat("--place: '", piece,
                                       "' has no share from 0% to 100%, as in cpu:30%, and no size, as in cpu:8GiB"));
    }
  }
  tiers_.push_back(static_cast<std::size_t>(tier - names.begin()));
  shares_.push_back(share);
  sizes_.push_back(*size);
}

plan placement::cut(const table_shape& shape, std::size_t row_bytes, bool by_columns) const {
  if (given_sizes_ != 0) {
    if (by_columns) throw usage_error("--place: sizes cut rows, so give shares with --sharding column");
    std::vector<std::uint64_t> rows(sizes_.size());
    std::uint64_t left = shape.rows;
    for (std::size_t i = 0; i < rows.size(); left -= rows[i++]) rows[i] = std::min(left, sizes_[i] / row_bytes);
    if (left != 0)
      throw usage_error(detail::concat("--place: ", left * row_bytes,
                                       " bytes find no room; end with a tier that has no size, as in cpu:8GiB,ssd"));
    return row_wise::by_size(rows).on_tiers(tiers_).cut(shape);
  }
  return by_columns ? column_wise::by_share(shares_).on_tiers(tiers_).cut(shape)
                    : row_wise::by_share(shares_).on_tiers(tiers_).cut(shape);
}

bool placement::uses(std::size_t tier) const { return std::find(tiers_.begin(), tiers_.end(), tier) != tiers_.end(); }

}  // namespace embshard::tools

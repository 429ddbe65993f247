#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/placement.hpp"
#include "embshard/sharding/strategies.hpp"

namespace embshard::tools {

placement::placement(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  std::istringstream pieces(compact);
  for (std::string piece; std::getline(pieces, piece, ',');) add_piece(piece);

  // Wide enough for thirds written as 33.3%.
  const double total = std::accumulate(shares_.begin(), shares_.end(), 0.0);
  if (std::abs(total - 100) > 0.11) {
    std::ostringstream message;
    message << "--place: the shares add up to " << total << "%, not 100%";
    throw usage_error(message.str());
  }
}

void placement::add_piece(std::string_view piece) {
  constexpr std::array<std::string_view, 3> names = {"hbm", "cpu", "ssd"};  // In the order of `tier_index`.
  const std::size_t colon = piece.find(':');
  const auto* tier = std::find(names.begin(), names.end(), piece.substr(0, colon));
  if (tier == names.end()) {
    throw usage_error(detail::concat("--place: the tier '", piece.substr(0, colon), "' is none of hbm, cpu and ssd"));
  }
  double share = 100;
  if (colon != std::string_view::npos) {
    const char* end = piece.data() + piece.size() - (piece.ends_with('%') ? 1 : 0);
    const auto [stop, status] = std::from_chars(piece.data() + colon + 1, end, share);
    if (status != std::errc{} || stop != end || std::isnan(share) || share < 0 || share > 100) {
      throw usage_error(detail::concat("--place: '", piece, "' has no share from 0% to 100%, as in cpu:30%"));
    }
  }
  tiers_.push_back(static_cast<std::size_t>(tier - names.begin()));
  shares_.push_back(share);
}

plan placement::cut(const table_shape& shape, bool by_columns) const {
  return by_columns ? column_wise::by_share(shares_).on_tiers(tiers_).cut(shape)
                    : row_wise::by_share(shares_).on_tiers(tiers_).cut(shape);
}

bool placement::uses(std::size_t tier) const { return std::find(tiers_.begin(), tiers_.end(), tier) != tiers_.end(); }

}  // namespace embshard::tools

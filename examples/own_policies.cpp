// A precision, a tier and a sharding of your own, in one table. own_storage.cpp has the fourth policy.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/embshard.hpp"
#include "embshard/kernel/cpu/conformance.hpp"

namespace es = embshard;

/// Signed bytes with one scale a row, and no bias.
struct symmetric8 {
  static constexpr unsigned bits = 8;

  static std::string name() { return "symmetric8"; }
  static std::size_t param_bytes(std::size_t /*dim*/) { return sizeof(float); }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    float scale = 0;
    for (const float value : row) scale = std::max(scale, std::abs(value) / 127);
    es::store_unaligned(params, scale);
    for (std::size_t i = 0; i < row.size() && std::isnormal(scale); ++i)
      codes[i] = static_cast<std::byte>(std::lround(row[i] / scale));
  }

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    return static_cast<std::int8_t>(codes[column]);
  }
  EMBSHARD_HOST_DEVICE static es::scaled<float> params(const std::byte* params, std::size_t /*column*/) {
    return {es::load_unaligned<float>(params)};
  }
};

/// Codes in one vector, and parameters in another.
struct two_vectors {
  static constexpr std::string_view name = "two_vectors";
  struct options {};

  class shard {
   public:
    shard(const options& /*settings*/, const es::shard_info& info) : size_(info.size), count_(info.rows.size()) {}

    void append(const es::host_rows& rows) {
      for (std::uint64_t row = 0; row < rows.count; ++row) {
        codes_.insert(codes_.end(), rows[row].codes, rows[row].codes + size_.codes);
        params_.insert(params_.end(), rows[row].params, rows[row].params + size_.params);
      }
    }
    void seal() {}
    [[nodiscard]] es::host_rows rows() const {
      return {codes_.data(), size_.codes, params_.data(), size_.params, count_};
    }

   private:
    es::row_size size_;
    std::uint64_t count_;
    std::vector<std::byte> codes_, params_;
  };
};

/// For a vocabulary that is sorted by frequency: its head on the first tier, and its tail on the second.
struct head_and_tail {
  std::uint64_t head_rows = 0;

  [[nodiscard]] es::plan cut(const es::table_shape& shape) const {
    const std::uint64_t end = std::min(head_rows, shape.rows);
    return {{{{0, end}, {0, shape.dim}, 0}, {{end, shape.rows}, {0, shape.dim}, 1}}};
  }
};

int main() try {
  es::check_precision<symmetric8>();

  const std::vector<float> weights = {127, -3, 1, 2, 5, 6, -254, 40};
  const es::table<symmetric8, head_and_tail, es::cpu, two_vectors> words(es::matrix("words", weights, 2),
                                                                         {.head_rows = 1});
  const std::vector<int> ids = {0, 3};
  std::vector<float> out(2);
  words.reader().pool(es::bag_batch::fixed(ids, 2), es::sum, out);
  std::printf("[%g, %g]\n", out[0], out[1]);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

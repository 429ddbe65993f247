// What a U8 tensor of quantized rows does not say about itself.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace embshard {

/// Where each row of a packed tensor has its scale and bias.
enum class scale_bias_position {
  front,  ///< Before its codes, as in FBGEMM's table-batched embeddings and TorchRec. Padding may follow the codes.
  back,   ///< After its codes, as in the output of PyTorch's `embedding_bag_byte_prepack`, `_4bit_` and `_2bit_`.
};

/// How the rows of a U8 tensor are packed.
struct packed_layout {
  /// `int8` has an FP32 scale and bias, and `int8_half`, `int4` and `int2` have FP16 ones. `fp32`, `fp16` and `bf16`
  /// are for the bytes of float rows.
  std::string precision = {};
  /// The columns of a row. Rows that end in their scale and bias have no padding, so for them it may be 0.
  std::size_t dim = 0;
  /// If unset, it is `front`, provided that sampled rows look better that way than the other.
  std::optional<scale_bias_position> position = {};
};

}  // namespace embshard

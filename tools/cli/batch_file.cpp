#include <algorithm>
#include <functional>
#include <numeric>

#include "cli/batch_file.hpp"
#include "cli/files.hpp"
#include "embshard/io/safetensors.hpp"

namespace embshard::tools {
namespace {

using tensor_shape = std::vector<std::uint64_t>;

/// Whether there is only one order in which to read the values.
bool is_flat(const tensor_shape& shape) {
  return std::ranges::count_if(shape, [](std::uint64_t length) { return length != 1; }) <= 1;
}

std::uint64_t count_of(const tensor_shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies<>());
}

std::vector<std::int64_t> read_offsets(const safetensors_file& file, const std::string& path) {
  const tensor_shape& ids = file.tensor("indices").shape;
  if (ids.size() == 2 && !file.tensors().contains("offsets")) {
    if (file.tensors().contains("lengths"))
      detail::fail(errc::invalid_argument, "'", path, "' has lengths: give their running sum, from 0, as offsets");
    if (ids[1] == 0 && ids[0] != 0) detail::fail(errc::bad_offsets, "'", path, "' has indices without columns");
    std::vector<std::int64_t> offsets(ids[0] + 1);
    for (std::size_t bag = 0; bag < offsets.size(); ++bag) offsets[bag] = static_cast<std::int64_t>(bag * ids[1]);
    return offsets;
  }
  for (const char* name : {"indices", "offsets"}) {
    const tensor_shape& shape = file.tensor(name).shape;
    if (!is_flat(shape)) {
      detail::fail(errc::invalid_argument, "'", path, "' has ", name, " of shape ", detail::shape_text(shape),
                   ": give flat indices and offsets, or indices with a bag in each row and no offsets");
    }
  }
  return file.integers("offsets");
}

std::vector<float> read_weights(const safetensors_file& file, const std::string& path, std::size_t count) {
  const tensor_shape &ids = file.tensor("indices").shape, &shape = file.tensor("per_sample_weights").shape;
  std::vector<float> weights = file.floats("per_sample_weights");
  if (weights.size() != count)
    detail::fail(errc::size_mismatch, "'", path, "' has ", weights.size(), " per_sample_weights for ", count,
                 " indices");
  if (!is_flat(shape) && shape != ids) {
    detail::fail(errc::size_mismatch, "'", path, "' has per_sample_weights of shape ", detail::shape_text(shape),
                 " for indices of shape ", detail::shape_text(ids));
  }
  return weights;
}

/// A tokenizer's or TorchRec's output, saved as it is, would be pooled without its mask or weights.
void check_nothing_is_ignored(const safetensors_file& file, const std::string& path) {
  for (const auto& [name, info] : file.tensors()) {
    if (name == "indices" || name == "offsets" || name == "per_sample_weights") continue;
    if ((name == "weights" || name == "attention_mask") && !file.tensors().contains("per_sample_weights") &&
        count_of(info.shape) == count_of(file.tensor("indices").shape)) {
      detail::fail(errc::invalid_argument, "'", path, "' has '", name,
                   "', which would be ignored: save it as per_sample_weights, or leave it out. A mean also counts "
                   "the ids of weight 0, so skip padding with --padding-idx");
    }
    print_warnings({detail::concat("'", name, "' of '", path, "' is ignored: a batch has only indices, offsets and ",
                                   "per_sample_weights")});
  }
}

}  // namespace

batch_file read_batch(const std::string& path, bool is_pooled) {
  const safetensors_file file(path);
  batch_file batch{file.integers("indices"), {}, {}};
  if (is_pooled) batch.offsets = read_offsets(file, path);
  if (is_pooled) check_nothing_is_ignored(file, path);
  if (file.tensors().contains("per_sample_weights")) {
    if (!is_pooled) detail::fail(errc::invalid_argument, "'", path, "' has per_sample_weights, which need pooling");
    batch.weights = read_weights(file, path, batch.indices.size());
  }
  return batch;
}

void write_output(detail::atomic_file& file, std::span<const float> values, std::size_t dim) {
  write_safetensors_header(file, detail::concat(R"({"output":{"dtype":"F32","shape":[)", values.size() / dim, ",", dim,
                                                R"(],"data_offsets":[0,)", values.size_bytes(), "]}}"));
  file.append(std::as_bytes(values));
  file.publish();
}

}  // namespace embshard::tools

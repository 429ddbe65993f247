// The commands of the tool. Each throws `usage_error` for a wrong call and `error` for any other failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "embshard/detail/open/wrong_call.hpp"
#include "embshard/io/packed_layout.hpp"

namespace embshard::tools {

using usage_error = detail::wrong_call;

/// A matrix in a file, and how to encode it.
struct table_arguments {
  std::string file;
  std::string tensor;     ///< Empty if the file leaves no doubt.
  std::string scale;      ///< Of a quantized tensor; empty for the usual names.
  packed_layout packed;   ///< Of U8 tensors.
  std::string precision;  ///< Empty for the file's own.
  std::size_t threads = 1;
};

struct lookup_arguments {
  table_arguments table;
  std::string batch;
  std::string out;
  std::string pooling;  ///< Empty for the table's own.
  std::optional<std::int64_t> padding_idx;
  std::string place = "cpu:100%";
  std::string sharding = "row";
  std::string ssd_directory;
  bool as_json = false;
};

/// The `--precision` that writes `int8_half` rows as TorchRec does.
inline constexpr const char* torchrec_quantizer = "int8_torchrec";

struct convert_arguments {
  table_arguments table;
  std::string destination;
  bool takes_all = false;
  std::string config;  ///< Empty for the file's own.
  bool as_json = false;
};

struct verify_arguments {
  table_arguments table;
  std::string config;  ///< Empty for the file's own.
  bool as_json = false;
};

struct plan_arguments {
  std::string model;
  std::string out, svg;  ///< Empty if not wanted.
  bool as_json = false;
  bool measures = false;
};

void run_plan(const plan_arguments& arguments);
void run_lookup(const lookup_arguments& arguments);
void run_convert(const convert_arguments& arguments);
void run_inspect(const std::string& path, bool as_json);
void run_verify(const verify_arguments& arguments);

}  // namespace embshard::tools

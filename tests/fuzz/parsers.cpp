// A libFuzzer target for each parser of ours; EMBSHARD_FUZZ names the one to run. Input that a parser takes is then
// read through. It may throw `error`, and anything else is a finding.
#include <sys/mman.h>

#include <cstdlib>
#include <map>

#include "cli/commands.hpp"
#include "cli/placement.hpp"
#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/delta_reader.hpp"
#include "embshard/io/checkpoint.hpp"
#include "embshard/io/gguf.hpp"
#include "embshard/io/npy.hpp"
#include "embshard/io/plan_file.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/sharding/planner.hpp"
#include "embshard/storage/in_place.hpp"
#include "embshard/tier/mapped.hpp"
#if __has_include(<rocksdb/db.h>)
#include "embshard/detail/storage/rocksdb_format.hpp"
#endif

namespace es = embshard;

namespace {

std::string as_file(std::string_view contents) {
  static const int descriptor = memfd_create("input", 0);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, contents.data(), contents.size(), 0) != std::ssize(contents))
    std::abort();
  return "/proc/self/fd/" + std::to_string(descriptor);
}

/// The last row must be the same whether it is streamed, read in place or mapped.
void read_last_row(const es::matrix_source& source) {
  if (source.rows == 0) return;
  const es::row_size size = source.format.size(source.dim);
  std::vector<std::byte> streamed(size.total()), direct = streamed;
  source.read(source.rows - 1, streamed);
  if (source.stored == nullptr) return;
  es::shard_info info{source.name, source.format.name, source.dim, {0, source.rows}, {0, source.dim}, size};
  info.stored = source.stored;
  const es::in_place file({}, info);
  const es::mapped::shard pages({}, info);
  es::read_context context{.io = {es::io_backend::pread, 1}};
  for (const auto& session : {es::detail::open_any_session(file, context), pages.open(context)}) {
    es::row_request request{source.rows - 1, direct.data()};
    session->submit({&request, 1});
    while (!session->advance(es::no_deadline)) continue;
    if (direct != streamed) std::abort();
  }
}

void safetensors(std::string_view input) {
  es::checkpoint model(as_file(input));
  for (const auto& [name, file] : model.tensors()) {
    for (const std::string& wanted : {name, name.substr(0, name.size() - 1) + "{}"}) {
      try {
        read_last_row(model.matrix(wanted));
      } catch (const es::error&) {
        continue;
      }
    }
  }
}

void gguf(std::string_view input) {
  const es::gguf_file model(as_file(input));
  for (const auto& [name, info] : model.tensors()) {
    if (info.bytes != 0 && (info.offset > input.size() || info.bytes > input.size() - info.offset)) std::abort();
    for (const bool is_opaque : {false, true}) {
      try {
        const es::matrix_source source = is_opaque ? model.opaque_matrix(name) : model.matrix(name);
        if (source.rows * source.format.size(source.dim).codes != info.bytes) std::abort();
        read_last_row(source);
      } catch (const es::error&) {
        continue;
      }
    }
  }
}

/// The input is the header's first bytes. Checksums are then made right, or the fuzzer would never get past them.
void table(std::string_view input) {
  es::detail::table_header header{};
  input.copy(reinterpret_cast<char*>(&header), sizeof(header));
  header.checksum = header.own_checksum();
  std::string contents(4 * sizeof(header), '\0');
  es::store_unaligned(contents.data(), header);
  for (std::uint64_t block = 0; header.block_bytes >= 512 && header.offset_of(block + 1) <= contents.size(); ++block) {
    auto* bytes = reinterpret_cast<std::byte*>(&contents[header.offset_of(block)]);
    es::store_unaligned(bytes + header.block_bytes - 8, header.checksum_of(block, bytes));
  }
  const es::table_file file(as_file(contents));
  file.verify();
  read_last_row(file.matrix());
}

/// For the tables of tests/data/version1.delta.
void delta(std::string_view input) {
  using kind = es::detail::table_kind;
  const es::detail::erased_precision rows = es::detail::erase_precision<es::int4>();
  const es::detail::encoder_set encoders = rows.encoders(es::cpu_options{}.instructions);
  const es::detail::model_schema tables = {{"plain", 2, rows.format, encoders, 4, kind::plain, 4},
                                           {"t", 2, rows.format, encoders, es::detail::every_id, kind::growing, 4},
                                           {"managed", 2, rows.format, encoders, 99, kind::managed, 4}};
  es::row_update update(std::make_shared<es::detail::model_schema>(tables));
  es::detail::delta_reader(as_file(input)).stage(update, tables, 1 << 20);
}

void placement(std::string_view input) {
  try {
    static_cast<void>(es::tools::placement(input).cut({1000, 10, 2, 3}, 9, input.size() % 2 == 0));
  } catch (const es::tools::usage_error&) {
    return;
  }
}

void rocksdb_header([[maybe_unused]] std::string_view input) {
#if __has_include(<rocksdb/db.h>)
  es::detail::rocksdb_reader::parse(input, "input");
#endif
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto target =
      std::map<std::string, void (*)(std::string_view)>{
          {"safetensors", safetensors},
          {"gguf", gguf},
          {"index", [](std::string_view input) { es::detail::read_index(as_file(input)); }},
          {"npy", [](std::string_view input) { read_last_row(es::npy_matrix(as_file(input))); }},
          {"table", table},
          {"delta", delta},
          {"model", [](std::string_view input) { es::to_json(es::plan_model(es::read_model(as_file(input)))); }},
          {"plan", [](std::string_view input) { to_string(es::read_plan(as_file(input))); }},
          {"rocksdb_header", rocksdb_header},
          {"placement", placement},
      }
          .at(std::getenv("EMBSHARD_FUZZ"));
  try {
    target({data, size});
  } catch (const es::error&) {
    return 0;
  }
  return 0;
}

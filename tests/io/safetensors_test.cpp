#include "common/temporary_directory.hpp"
#include "embshard/io/safetensors.hpp"
#include "embshard/precision/integer.hpp"
#include "support/sources.hpp"

BOOST_AUTO_TEST_SUITE(io_safetensors)
using namespace testing;

struct checkpoint {
  es::tools::temporary_directory folder;
  std::string path = folder / "model.safetensors";
  // The header's length is odd, as older writers left it, so no tensor is aligned.
  std::string contents = safetensors_bytes(
      R"({"__metadata__":{"format":"pt"},"a.weight":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]},)"
      R"("half":{"dtype":"F16","shape":[1,2],"data_offsets":[16,20]},)"
      R"("brain":{"dtype":"BF16","shape":[2,1],"data_offsets":[20,24]},)"
      R"("flat":{"dtype":"F32","shape":[0],"data_offsets":[24,24]},)"
      R"("packed":{"dtype":"U8","shape":[1,5],"data_offsets":[24,29]}})",
      raw(floats{1, 2, 3, 4}) + raw(std::vector<std::uint16_t>{0x3c00, 0xc000, 0x3f80, 0xc000}) +
          raw(bytes_of({0x21, 0x00, 0x40, 0x00, 0x3c})));

  es::safetensors_file open(const std::string& text) const {  // NOLINT(modernize-use-nodiscard)
    write_file(path, text);
    return es::safetensors_file(path);
  }
};

BOOST_FIXTURE_TEST_CASE(sources_read_each_type_and_outlive_the_file, checkpoint) {
  CHECK_BITS(values_of(open(contents).matrix("a.weight")), {1, 2, 3, 4});
  CHECK_BITS(values_of(open(contents).matrix("a.weight"), 1), {3, 4});
  CHECK_BITS(values_of(open(contents).matrix("half")), {1, -2});
  CHECK_BITS(values_of(open(contents).matrix("brain")), {1, -2});
  BOOST_TEST(open(contents).metadata().at("format") == "pt");
}

BOOST_FIXTURE_TEST_CASE(a_wrong_tensor_is_named, checkpoint) {
  const es::safetensors_file file = open(contents);
  CHECK_FAILS(file.matrix("weight"), not_found, path, "no tensor 'weight'", "it has 'a.weight'");
  CHECK_FAILS(file.matrix("flat"), size_mismatch, "'flat'", "[0]");
  CHECK_FAILS(file.matrix("packed"), unsupported, "'packed'", "U8");
  CHECK_FAILS(file.matrix<es::fp16>("packed", 2), size_mismatch, "take 4 bytes");
}

BOOST_FIXTURE_TEST_CASE(a_dtype_is_not_read_as_another_precision, checkpoint) {
  const es::safetensors_file file = open(contents);
  CHECK_FAILS(file.matrix<es::fp16>("brain", 1), size_mismatch, "BF16", "fp16");
  CHECK_FAILS(file.matrix<es::bf16>("half", 2), size_mismatch, "F16", "bf16");
  CHECK_FAILS(file.matrix<es::fp16>("a.weight", 4), size_mismatch, "F32", "fp16");
  CHECK_FAILS(file.matrix<es::int4>("a.weight", 8), size_mismatch, "F32", "int4");
  CHECK_BITS(values_of(file.matrix<es::bf16>("brain", 1)), {1, -2});
  CHECK_BITS(values_of(file.matrix<es::int4>("packed", 2)), {3, 5});
  contents[contents.size() - 3] = '\xc0';
  CHECK_FAILS(open(contents).matrix<es::int4>("packed", 2), bad_value, "negative scale");
}

BOOST_FIXTURE_TEST_CASE(integers_may_have_any_type_and_two_dimensions, checkpoint) {
  const auto read = [this](const std::string& dtype, const auto& values) {
    const std::string data = raw(values);
    return open(safetensors_bytes(R"({"i":{"dtype":")" + dtype + R"(","shape":[1,2],"data_offsets":[0,)" +
                                      std::to_string(data.size()) + "]}}",
                                  data))
        .integers("i");
  };
  BOOST_TEST(read("I8", std::vector<std::int8_t>{-1, 2}) == ids({-1, 2}));
  BOOST_TEST(read("U8", std::vector<std::uint8_t>{255, 2}) == ids({255, 2}));
  BOOST_TEST(read("I16", std::vector<std::int16_t>{-1, 2}) == ids({-1, 2}));
  BOOST_TEST(read("U16", std::vector<std::uint16_t>{65535, 2}) == ids({65535, 2}));
  BOOST_TEST(read("I32", std::vector<std::int32_t>{-1, 2}) == ids({-1, 2}));
  BOOST_TEST(read("U32", std::vector<std::uint32_t>{4294967295, 2}) == ids({4294967295, 2}));
  BOOST_TEST(read("I64", ids{INT64_MIN, 2}) == ids({INT64_MIN, 2}));
  BOOST_TEST(read("U64", std::vector<std::uint64_t>{INT64_MAX, 2}) == ids({INT64_MAX, 2}));
  CHECK_FAILS(read("U64", std::vector<std::uint64_t>{2, UINT64_MAX}), bad_value, "18446744073709551615", "position 1");
  CHECK_FAILS(read("F32", floats{1, 2}), unsupported, "F32");
  CHECK_BITS(open(contents).floats("a.weight"), {1, 2, 3, 4});
}

BOOST_FIXTURE_TEST_CASE(every_truncation_is_noticed, checkpoint) {
  for (std::size_t size = 0; size < contents.size(); ++size) {
    CHECK_FAILS(open(contents.substr(0, size)), bad_file, path, "truncated");
  }
}

BOOST_FIXTURE_TEST_CASE(a_malformed_header_is_refused, checkpoint) {
  const auto with_entry = [&](const std::string& entry) {
    open(safetensors_bytes(R"({"w":)" + entry + "}", "12345678"));
  };
  CHECK_FAILS(with_entry("{"), bad_file, "JSON");
  CHECK_FAILS(with_entry("7"), bad_file, "'w'");
  CHECK_FAILS(with_entry(R"({"dtype":"F32","shape":[-2],"data_offsets":[0,8]})"), bad_file, "shape");
  CHECK_FAILS(with_entry(R"({"dtype":"F32","shape":[2],"data_offsets":[8,0]})"), bad_file, "rising");
  CHECK_FAILS(with_entry(R"({"dtype":"F32","shape":[4611686018427387905,2],"data_offsets":[0,8]})"), bad_file,
              "8 bytes");
  CHECK_FAILS(with_entry(R"({"dtype":"F32","shape":[1],"data_offsets":[0,4]})"), bad_file, "4 bytes follow");
  CHECK_FAILS(
      with_entry(
          R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]},"x":{"dtype":"F32","shape":[1],"data_offsets":[4,8]})"),
      bad_file, "'x' overlaps");
  CHECK_FAILS(open(raw(std::vector<std::uint64_t>{4'000'000'000}) + "{}"), bad_file, "limit");
}

BOOST_FIXTURE_TEST_CASE(other_files_are_recognised, checkpoint) {
  CHECK_FAILS(open("version https://git-lfs.github.com/spec/v1\n"), bad_file, "git lfs pull");
  CHECK_FAILS(open("PK\x03\x04 and so on"), bad_file, ".pt", "embshard-export FILE");
  CHECK_FAILS(es::safetensors_file(folder / "absent"), not_found, "absent");
  CHECK_FAILS(es::safetensors_file(folder.path()), bad_file, "not a regular file");
}

BOOST_AUTO_TEST_SUITE_END()

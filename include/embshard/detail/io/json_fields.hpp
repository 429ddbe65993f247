// JSON that people write: every error names the file, the place in it, and what was expected.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/detail/base/byte_sizes.hpp"
#include "embshard/detail/base/text.hpp"
#include "embshard/detail/io/file_kind.hpp"
#include "embshard/detail/os/atomic_file.hpp"

namespace embshard::detail {

inline constexpr std::uint64_t max_json_bytes = 100'000'000;

/// Refuses deep nesting, and a key that an object has twice. It is a pass of its own, because the parser that takes a
/// callback scans a whole list each time that an object in it ends.
class json_structure_check final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit json_structure_check(const std::string& path) : path_(path) {}

  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (!keys_.back().insert(name).second)
      fail(errc::bad_file, "'", path_, "' has the key '", name, "' twice in one object");
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }

  /// The pass that builds the values reports it.
  bool parse_error(std::size_t /*place*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*cause*/) override {
    return false;
  }

 private:
  bool enter() {
    if (keys_.size() == 32) fail(errc::bad_file, "'", path_, "' is nested more than 32 deep");
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  const std::string& path_;
  std::vector<std::set<std::string>> keys_;
};

/// Takes a byte-order mark and comments. A key that an object has twice is an error.
inline nlohmann::json parse_json(const std::string& text, const std::string& path) {
  try {
    json_structure_check check(path);
    nlohmann::json::sax_parse(text, &check, nlohmann::json::input_format_t::json, true, true);
    return nlohmann::json::parse(text, nullptr, true, true);
  } catch (const nlohmann::json::exception& cause) {
    const std::string_view message = cause.what();
    fail(errc::bad_file, "'", path, "' is not JSON in UTF-8: ", as_utf8(message.substr(message.find(']') + 2, 200)));
  }
}

inline nlohmann::json read_json(const std::string& path) {
  const system::file file = system::file::open(path);
  if (file.size() > max_json_bytes)
    fail(errc::bad_file, "'", path, "' has ", file.size(), " bytes; the limit is ", max_json_bytes);
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  refuse_lfs_pointer(text, path);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail(errc::bad_file, "'", path, "' is not JSON in UTF-8: it is UTF-16, so save it again as UTF-8");
  return parse_json(text, path);
}

inline std::string json_text(const nlohmann::ordered_json& value) {
  try {
    return value.dump(1) + "\n";
  } catch (const nlohmann::json::exception&) {
    fail(errc::invalid_argument, "JSON cannot hold a name that is not UTF-8");
  }
}

inline void publish_text(atomic_file& file, const std::string& text) {
  file.append(std::as_bytes(std::span(text)));
  file.publish();
}

/// A value, and where it is.
class json_field {
 public:
  json_field(const nlohmann::json& value, const std::string& path) : value_(value), file_(path) {}

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(errc::bad_file, "'", file_, "': ", place_.empty() ? "the top level" : place_, " ", parts...);
  }

  /// An object with no other keys than these.
  void expect_keys(std::initializer_list<std::string_view> known) const {
    if (!value_.is_object()) expected("an object");
    for (const auto& [key, value] : value_.items()) {
      if (std::find(known.begin(), known.end(), key) == known.end())
        refuse("has the unknown key '", key, "'; its keys are ", listed(known));
    }
  }

  [[nodiscard]] bool has(const char* key) const { return value_.contains(key) && !value_[key].is_null(); }
  [[nodiscard]] bool is_list() const { return value_.is_array(); }

  json_field operator[](const char* key) const {
    if (!has(key)) refuse("lacks '", key, "'");
    return {value_[key], file_, concat(place_, place_.empty() ? "" : ".", key)};
  }

  /// Sets `target` by `read` if the key is there.
  template <class T, class Read>
  void take(const char* key, T& target, Read read) const {
    if (has(key)) target = static_cast<T>(std::invoke(read, (*this)[key]));
  }

  /// `read` of each entry.
  template <class Read>
  auto each(Read read) const {
    if (!is_list()) expected("a list");
    std::vector<std::invoke_result_t<Read, const json_field&>> made;
    for (const nlohmann::json& entry : value_)
      made.push_back(std::invoke(read, json_field(entry, file_, concat(place_, "[", made.size(), "]"))));
    return made;
  }

  /// `read` of each value of an object, by its key.
  template <class Read>
  auto each_by_key(Read read) const {
    if (!value_.is_object()) expected("an object");
    std::map<std::string, std::invoke_result_t<Read, const json_field&>> made;
    for (const auto& [key, value] : value_.items())
      made[key] = std::invoke(read, json_field(value, file_, concat(place_, ".", key)));
    return made;
  }

  [[nodiscard]] std::vector<float> floats() const {
    return each([](const json_field& value) { return static_cast<float>(value.number()); });
  }

  [[nodiscard]] std::string text() const {
    if (!value_.is_string()) expected("text");
    return value_.get<std::string>();
  }

  [[nodiscard]] bool flag() const {
    if (!value_.is_boolean()) expected("true or false");
    return value_.get<bool>();
  }

  [[nodiscard]] double number() const {
    if (!value_.is_number()) expected("a number");
    return value_.get<double>();
  }

  /// Also as 4e7.
  [[nodiscard]] std::uint64_t count() const {
    if (value_.is_number_unsigned()) return value_.get<std::uint64_t>();
    if (!is_exact_whole() || number() < 0) expected("a whole number that is not negative");
    return static_cast<std::uint64_t>(number());
  }

  /// Also as -1.0.
  [[nodiscard]] std::int64_t integer() const {
    if (value_.is_number_float() && is_exact_whole()) return static_cast<std::int64_t>(number());
    if (!value_.is_number_integer() || (value_.is_number_unsigned() && count() >> 63 != 0))
      expected("a whole number of 64 bits");
    return value_.get<std::int64_t>();
  }

  /// A number, or text such as "8GiB" or "1.5 TB".
  [[nodiscard]] std::uint64_t bytes() const { return amount_of_bytes(false); }
  /// The same, or "3GB/s".
  [[nodiscard]] std::uint64_t bytes_a_second() const { return amount_of_bytes(true); }

  /// The position of the text among `names`.
  [[nodiscard]] std::size_t one_of(std::span<const std::string_view> names) const {
    const auto found = std::find(names.begin(), names.end(), text());
    if (found == names.end()) expected(concat("one of ", listed(names)));
    return static_cast<std::size_t>(found - names.begin());
  }

  /// Takes versions 1 to `newest`.
  void expect_version(std::uint64_t newest) const {
    const std::uint64_t version = (*this)["version"].count();
    if (version == 0 || version > newest)
      fail(errc::unsupported, "'", file_, "' has format version ", version, ", and this library reads version ",
           newest == 1 ? "" : "1 to ", newest);
  }

 private:
  json_field(const nlohmann::json& value, const std::string& path, std::string place)
      : value_(value), file_(path), place_(std::move(place)) {}

  [[noreturn]] void expected(const std::string& what) const {
    refuse("is ", value_.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace).substr(0, 60), ", but must be ",
           what);
  }

  /// From 2^53 on, a number with a point or an exponent may have been rounded.
  [[nodiscard]] bool is_exact_whole() const {
    return value_.is_number() && std::abs(number()) < 0x1p53 && std::floor(number()) == number();
  }

  static std::string listed(std::span<const std::string_view> names) {
    std::string text;
    for (const std::string_view name : names) text += concat(text.empty() ? "" : ", ", name);
    return text;
  }

  [[nodiscard]] std::uint64_t amount_of_bytes(bool is_rate) const {
    const std::string given = value_.is_string() ? text() : value_.dump();
    std::string_view size = given;
    if (is_rate && size.ends_with("/s")) size.remove_suffix(2);
    const std::optional<std::uint64_t> amount = parse_bytes(size);
    if (!amount) expected("a size such as 1048576, \"8GiB\" or \"1.5TB\"");
    return *amount;
  }

  const nlohmann::json& value_;
  const std::string& file_;
  std::string place_;
};

/// The "file" of an entry in the model at `model_path`. A relative one starts from that file's folder.
inline std::string sample_path(const json_field& field, const std::string& model_path) {
  const std::string file = field["file"].text();
  return file.starts_with('/') ? file : system::directory_of(model_path) + file;
}

}  // namespace embshard::detail

// A model's revision as text, as exports and deltas have it in their metadata.
#pragma once

#include <charconv>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <system_error>

#include "embshard/serving/table_config.hpp"

namespace embshard::detail {

/// The key of a delta's metadata that has its format version.
inline constexpr const char* delta_key = "embshard.delta";

inline std::string mark_text(std::uint64_t mark) {
  std::string text;
  for (int shift = 60; shift >= 0; shift -= 4) text += "0123456789abcdef"[mark >> shift & 15];
  return text;
}

inline std::uint64_t mark_from(const std::string& text, const std::string& path) {
  std::uint64_t mark = 0;
  std::from_chars(text.data(), text.data() + text.size(), mark, 16);
  if (mark == 0 || mark_text(mark) != text)
    fail(errc::bad_file, "'", path, "' has the mark '", text,
         "', but a mark is 16 lowercase hexadecimal digits that are not all 0");
  return mark;
}

/// `prefix` comes before "version" and "mark" in their keys.
inline model_revision revision_in(const std::map<std::string, std::string>& metadata, const std::string& path,
                                  std::string_view prefix = "embshard.") {
  const auto text = [&](const std::string& key) {
    const auto found = metadata.find(key);
    if (found == metadata.end() || found->second.empty())
      fail(errc::bad_file, "'", path, "' has no text for '", key, "' in its metadata");
    return found->second;
  };
  model_revision revision{text("embshard.model_id"), 0, mark_from(text(concat(prefix, "mark")), path)};
  const std::string version = text(concat(prefix, "version"));
  const auto [end, status] = std::from_chars(version.data(), version.data() + version.size(), revision.version);
  if (status != std::errc{} || end != version.data() + version.size())
    fail(errc::bad_file, "'", path, "' has the version '", version, "', which is no whole number below 2^64");
  return revision;
}

/// An export has all of a revision, or none.
inline model_revision revision_of_export(const std::map<std::string, std::string>& metadata, const std::string& path) {
  const bool has_some = metadata.contains("embshard.model_id") || metadata.contains("embshard.version") ||
                        metadata.contains("embshard.mark");
  return has_some ? revision_in(metadata, path) : model_revision();
}

}  // namespace embshard::detail

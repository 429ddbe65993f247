// Lines of text whose cells are aligned.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "embshard/detail/base/readable_text.hpp"

namespace embshard::detail {

inline std::string in_columns(std::vector<std::vector<std::string>> lines) {
  const auto letters = [](const std::string& cell) {
    return static_cast<std::size_t>(
        std::count_if(cell.begin(), cell.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
  };
  std::vector<std::size_t> widths(lines[0].size());
  for (std::vector<std::string>& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i)
      widths[i] = std::max(widths[i], letters(line[i] = printable(line[i])));
  }
  std::string text;
  for (const std::vector<std::string>& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) text += line[i] + std::string(widths[i] + 2 - letters(line[i]), ' ');
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace embshard::detail

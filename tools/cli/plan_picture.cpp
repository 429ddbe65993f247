#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <vector>

#include "cli/plan_picture.hpp"
#include "embshard/detail/base/readable_text.hpp"

namespace embshard::tools {
namespace {

using detail::bytes_text;
using detail::concat;

constexpr int margin = 20, bar_width = 860, bar_height = 34, line_height = 70, letter_width = 8;

/// What is not UTF-8 is replaced, as in JSON. XML forbids two more characters than the controls.
std::string escaped(const std::string& text) {
  using nlohmann::json;
  const std::string quoted = json(detail::printable(text)).dump(-1, ' ', false, json::error_handler_t::replace);
  std::string out;
  for (const char letter : json::parse(quoted).get<std::string>()) {
    out += letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : letter == '&' ? "&amp;" : std::string(1, letter);
    if (out.ends_with("\xef\xbf\xbe") || out.ends_with("\xef\xbf\xbf")) out.back() = '\xbd';
  }
  return out;
}

std::string label(int x, int y, const std::string& text, const char* more = "") {
  return concat("<text x='", x, "' y='", y, "'", more, ">", escaped(text), "</text>\n");
}

class bar {
 public:
  bar(std::string& svg, int top, std::uint64_t capacity)
      : svg_(svg), top_(top), scale_(bar_width / static_cast<double>(std::max<std::uint64_t>(capacity, 1))) {
    svg += concat("<rect x='", margin, "' y='", top, "' width='", bar_width, "' height='", bar_height,
                  "' fill='#eee'/>\n");
  }

  void add(std::uint64_t bytes, std::size_t table, const std::string& name, const std::string& details) {
    constexpr const char* colours[] = {"#8ecae6", "#ffb703", "#a7c957", "#f4a3a3",
                                       "#cdb4db", "#f6bd93", "#80cfc0", "#e9d985"};
    const double width = scale_ * static_cast<double>(bytes);
    svg_ += concat("<rect x='", std::to_string(next_), "' y='", top_, "' width='", std::to_string(width), "' height='",
                   bar_height, "' fill='", colours[table % std::size(colours)], width > 3 ? "' stroke='#fff" : "",
                   "'><title>", escaped(concat(name, ": ", bytes_text(bytes), details)), "</title></rect>\n");
    if (width > static_cast<double>(letter_width * (name.size() + 1)))
      svg_ += label(static_cast<int>(next_) + 5, top_ + 22, name);
    next_ += width;
  }

 private:
  std::string& svg_;
  int top_;
  double scale_, next_ = margin;
};

}  // namespace

std::string picture_of(const model_plan& planned) {
  const int height = 50 + line_height * static_cast<int>(planned.devices.size());
  std::string svg =
      concat("<svg xmlns='http://www.w3.org/2000/svg' width='", bar_width + 2 * margin, "' height='", height,
             "' font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='#fff'/>\n");
  svg +=
      label(margin, 26,
            concat(planned.tables.size(), " tables; estimated time of a batch: ", detail::time_text(planned.batch_ns)),
            " font-weight='bold'");
  for (std::size_t index = 0; index < planned.devices.size(); ++index) {
    const device_spec& device = planned.devices[index];
    const device_load& load = planned.loads[index];
    const int top = 66 + line_height * static_cast<int>(index);
    svg += label(margin, top - 7,
                 concat(device.name, " (", device.tier, ", host ", device.host, "): ", bytes_text(load.bytes), " of ",
                        bytes_text(device.capacity), ", ", detail::time_text(load.batch_ns)));
    bar contents(svg, top, device.capacity);
    std::uint64_t drawn = 0;
    for (std::size_t table = 0; table < planned.tables.size(); ++table) {
      const table_plan& cut = planned.tables[table];
      for (std::size_t i = 0; i < cut.shard_bytes.size(); ++i) {
        const shard& piece = cut.layout.shards[i];
        const std::string rectangle = concat(", rows ", to_string(piece.rows), ", columns ", to_string(piece.columns));
        if (piece.hbm_cache_bytes != 0 && piece.hbm_cache_tier == index) {
          contents.add(piece.hbm_cache_bytes, table, "cache of " + cut.name,
                       concat(rectangle, " on ", planned.devices[piece.tier].name));
          drawn += piece.hbm_cache_bytes;
        }
        if (piece.tier != index) continue;
        contents.add(cut.shard_bytes[i], table, cut.name,
                     rectangle + (piece.cache_bytes == 0 ? "" : ", cached in " + bytes_text(piece.cache_bytes)));
        drawn += cut.shard_bytes[i];
      }
    }
    if (load.bytes > drawn) contents.add(load.bytes - drawn, planned.tables.size(), "caches", "");
  }
  return svg + "</svg>\n";
}

}  // namespace embshard::tools

// embshard plan: reads a model's description, and prints, saves or draws its plan.
#include <filesystem>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interruption.hpp"
#include "cli/measure.hpp"
#include "cli/plan_picture.hpp"
#include "embshard/detail/base/readable_text.hpp"
#include "embshard/detail/io/json_fields.hpp"
#include "embshard/io/plan_file.hpp"
#include "embshard/sharding/planner.hpp"

namespace embshard::tools {

namespace {

void save_outputs(const model_plan& planned, const plan_arguments& arguments) {
  const deferred_signals signals;
  if (!arguments.out.empty()) save_plan(planned, arguments.out);
  if (arguments.svg.empty()) return;
  detail::atomic_file file(arguments.svg);
  detail::publish_text(file, picture_of(planned));
}

void check_outputs(const plan_arguments& arguments) {
  const auto check = [&](const std::string& input) {
    for (const std::string& output : {arguments.out, arguments.svg}) check_not_an_input(output, input);
  };
  check(arguments.model);
  const nlohmann::json json = detail::read_json(arguments.model);
  const auto tables =
      detail::json_field(json, arguments.model)["tables"].each([](const detail::json_field& table) { return table; });
  for (const detail::json_field& table : tables) {
    if (table.has("sample") && !table["sample"].is_list()) check(detail::sample_path(table["sample"], arguments.model));
  }
  const auto resolved = [](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  };
  if (!arguments.out.empty() && !arguments.svg.empty() && resolved(arguments.out) == resolved(arguments.svg))
    throw usage_error("--out and --svg name the same file");
}

}  // namespace

void run_plan(const plan_arguments& arguments) {
  model_spec model = read_model(arguments.model);
  check_outputs(arguments);
  model_plan planned = plan_model(model);  // Before measuring too, so that a mistake shows at once.
  if (arguments.measures) {
    for (device_spec& device : model.devices) measure(device, model.devices.front().host);
    planned = plan_model(model);
  }
  save_outputs(planned, arguments);
  if (arguments.as_json) {
    std::cout << to_json(planned);
    return;
  }
  for (const device_spec& device : model.devices) {
    if (!arguments.measures || device.host != model.devices.front().host) continue;
    std::cout << "Measured " << printable(device.name) << ": " << detail::time_text(device.row_ns) << " a row, and "
              << detail::bytes_text(static_cast<std::uint64_t>(device.bandwidth)) << "/s\n";
  }
  std::cout << to_string(planned);
}

}  // namespace embshard::tools

// embshard plan: reads a model's description, and prints, saves or draws its plan.
#include <iostream>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/measure.hpp"
#include "cli/plan_picture.hpp"
#include "embshard/io/plan_file.hpp"
#include "embshard/sharding/planner.hpp"

namespace embshard::tools {

void run_plan(const plan_arguments& arguments) {
  for (const std::string& output : {arguments.out, arguments.svg}) check_not_an_input(output, arguments.model);
  if (!arguments.out.empty() && arguments.out == arguments.svg) throw usage_error("--out and --svg name the same file");
  model_spec model = read_model(arguments.model);
  model_plan planned = plan_model(model);  // Before measuring too, so that a mistake shows at once.
  if (arguments.measures) {
    for (device_spec& device : model.devices) measure(device, model.devices.front().host);
    planned = plan_model(model);
  }
  if (!arguments.out.empty()) save_plan(planned, arguments.out);
  if (!arguments.svg.empty()) {
    detail::atomic_file file(arguments.svg);
    detail::publish_text(file, picture_of(planned));
  }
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

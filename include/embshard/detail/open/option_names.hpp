// What messages call the options of `open`, which the command spells in its own way.
#pragma once

namespace embshard::detail {

struct option_names {
  const char* tensor = "`tensors`";
  const char* scale = "`scale`";
  const char* no_scale = "`scale` as none";
  const char* config = "`config`";
  const char* packed = "`packed`";
  const char* packing = "`packed`";
  const char* precision = "`precision`";
  const char* whole_model = "a `config`";
  const char* ram = "`ram`";
  const char* ssd = "`ssd`";
};

}  // namespace embshard::detail

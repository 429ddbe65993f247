// Statistics in Prometheus's text format, version 0.0.4.
#pragma once

#include <string>

#include "embshard/serving/statistics.hpp"

namespace embshard {

/// The body of a `/metrics` response. Names appear only as the values of the labels `table` and `tier`; a control
/// character or a byte that is not UTF-8 there is written as `%XX`, and so is a `%` before two such digits.
std::string prometheus_text(const statistics_report& report);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/prometheus.ipp"
#endif

// An earlier path of a private header, kept because examples/serving.cpp as it was released includes it.
#pragma once

#include "embshard/detail/os/system.hpp"

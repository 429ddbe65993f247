#include "prebuilt/list_kernels.hpp"

EMBSHARD_LIST_KERNELS();

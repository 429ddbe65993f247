// liburing, without the macros of plain names that it takes from <linux/fs.h> and programs use for their own.
#pragma once

#ifdef EMBSHARD_WITH_LIBURING
#pragma push_macro("BLOCK_SIZE")
#undef BLOCK_SIZE
#pragma push_macro("BLOCK_SIZE_BITS")
#undef BLOCK_SIZE_BITS
#pragma push_macro("NR_FILE")
#undef NR_FILE

#include <liburing.h>

#pragma pop_macro("BLOCK_SIZE")
#pragma pop_macro("BLOCK_SIZE_BITS")
#pragma pop_macro("NR_FILE")
#endif

// A program may use the names that the kernel's headers also have, before embshard's headers or after them.
#define NR_FILE 3

#include "embshard/embshard.hpp"

#if __has_include(<libaio.h>)
#include <libaio.h>
#else
struct iocb {};
struct io_event {};
#endif

constexpr int BLOCK_SIZE = 256, BLOCK_SIZE_BITS = 8;

int main() { return BLOCK_SIZE == 1 << BLOCK_SIZE_BITS && NR_FILE == 3 ? 0 : 1; }

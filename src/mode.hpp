// Comes first in each source file of the library, which is compiled separately whatever the command line says.
#pragma once

#ifndef EMBSHARD_SEPARATE_COMPILATION
#define EMBSHARD_SEPARATE_COMPILATION
#endif

// Each WRONG_* macro makes one mistake in a policy, which the compiler must explain in plain words.
#include "embshard/embshard.hpp"

namespace es = embshard;

struct nothing {};

struct undecodable : es::int4 {
  static void code() {}
};

#if defined(WRONG_PRECISION)
static_assert(sizeof(es::table<undecodable, es::table_wise, es::cpu>) != 0);
#elif defined(WRONG_SHARDING)
static_assert(sizeof(es::table<es::int4, nothing, es::cpu>) != 0);
#elif defined(WRONG_TIER)
static_assert(sizeof(es::table<es::int4, es::table_wise, nothing>) != 0);
#elif defined(WRONG_STORAGE)
static_assert(sizeof(es::ssd<es::cpu>) != 0);
#endif

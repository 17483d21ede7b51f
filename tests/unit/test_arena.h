/* The arena of a test. Add `release` as the suite's teardown. */
#ifndef TESTS_TEST_ARENA_H
#define TESTS_TEST_ARENA_H

#include "base/base.h"

static Arena arena;

static inline void release(void) {
    arena_free(&arena);
}

#endif

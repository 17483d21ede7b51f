/* Every Check program defines this, and main.c runs it. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include <check.h>

/* Adds the program's tests to `tests`, and returns the suite's name. */
const char *add_tests(TCase *tests);

#endif

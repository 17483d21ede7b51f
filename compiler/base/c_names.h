/* The names that generated code must leave alone, in C and in C++, under cc and under nvcc. */
#ifndef BASE_C_NAMES_H
#define BASE_C_NAMES_H

#include <stdbool.h>

/* Keywords, macros, and the types that generated code mentions: no field or local may be one. */
bool c_owns_name(const char *name);

/* Those, and what the C library and CUDA declare: nothing at file scope may be one. */
bool c_owns_global_name(const char *name);

/* Macros of headers that only a caller may include, such as the I of <complex.h>. */
bool c_may_define_name(const char *name);

#endif

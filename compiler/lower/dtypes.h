/* How each dtype is stored, loaded and converted. */
#ifndef LOWER_DTYPES_H
#define LOWER_DTYPES_H

#include "lower/lowering.h"

const char *storage_type(evt_dtype dtype);
const char *kind_type(Kind kind);

/* A value of this kind fills whole words, in shared memory or in a shuffle. */
const char *word_type(Kind kind);

/* The value in the lane whose number differs in `bit`. */
Val shuffle_xor(Builder *b, const char *type, Val value, Val bit);

Val load_global(Builder *b, const char *type, Val pointer);
Val load_shared(Builder *b, const char *type, Val address);
void store_shared(Builder *b, const char *type, Val address, Val stored);
Val decode(Builder *b, evt_dtype dtype, Kind kind, Val stored);
Val encode(Builder *b, evt_dtype dtype, Kind kind, Val value);

/* The type that two elements make together, or NULL if they are converted one by one. */
const char *pair_type(evt_dtype dtype);
Val encode_pair(Builder *b, evt_dtype dtype, Val low, Val high);

#endif

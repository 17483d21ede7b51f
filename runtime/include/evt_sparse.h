/* 2:4 sparse FP8 matrices, in torchao's SPARSE_2D_DATA_2D_METADATA format. */
#ifndef EVT_SPARSE_H
#define EVT_SPARSE_H

#include "evt.h"

enum {
    EVT_SPARSE_GROUP = 4,       /* columns, of which two are kept */
    EVT_SPARSE_ROW_UNIT = 16,   /* a row of data is padded to a multiple of this many bytes */
    EVT_SPARSE_SLAB = 128,      /* the columns that one slab of metadata describes */
    EVT_SPARSE_SLAB_BYTES = 16, /* of one row in a slab */
    EVT_SPARSE_SLAB_ROWS = 64,  /* a slab is padded to a multiple of this many rows */
};

#endif

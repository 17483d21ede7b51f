/* What the host's packer shares with the GPU's. */
#ifndef EVT_HOST_PACKING_H
#define EVT_HOST_PACKING_H

#include "host/sparse_format.h"

/* Checks a call's arguments and describes it. Messages name `who`. */
evt_status evt_describe_packing(const char *who, evt_packing *packing, const void *dense,
                                const void *data, const void *meta, int64_t rows, int64_t columns,
                                int64_t stride);

/* `number` counts the groups of the whole matrix, row by row. */
evt_status evt_refuse_group(const char *who, const evt_packing *packing, int64_t number);

/* Refuses the first group with more than two non-zeros. It reads only the dense form. */
evt_status evt_check_groups(const char *who, const evt_packing *packing);

#endif

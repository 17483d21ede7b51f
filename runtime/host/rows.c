/* What a launcher decides for a row kernel. */
#include "host/tensor.h"

bool evt_is_aligned(const evt_tensor *tensor, int width) {
    enum { WIDEST_ACCESS = 16 };
    uint64_t bits = (uintptr_t)tensor->data;
    for (int dim = 0; tensor->dims[dim]; dim++)
        if (dim != evt_contiguous_dim(tensor))
            bits |= (uint64_t)evt_bytes_of(tensor, evt_stride(tensor, dim));
    return bits % (uint64_t)evt_smaller(evt_bytes_of(tensor, width), WIDEST_ACCESS) == 0;
}

static uint32_t at_most_2_to_31(int64_t count) {
    return count > INT32_MAX ? (uint32_t)INT32_MAX + 1 : (uint32_t)count;
}

evt_task evt_share_rows(bool is_wide, int64_t rows, int64_t spans, int64_t threads,
                        int most_team_bits) {
    int bits = 0;
    while (bits < most_team_bits && (INT64_C(1) << bits) < threads) bits++;
    const int64_t groups = evt_ceil_div(rows, INT64_C(1) << (EVT_ROW_THREAD_BITS - bits));
    return (evt_task){is_wide, (uint32_t)bits, at_most_2_to_31(groups),
                      at_most_2_to_31(evt_times(groups, spans))};
}

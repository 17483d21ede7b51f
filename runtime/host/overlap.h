/* Whether strided tensors share memory. Each takes tensors whose sizes and strides are checked. */
#ifndef EVT_HOST_OVERLAP_H
#define EVT_HOST_OVERLAP_H

#include "evt/launch.h"

/* Both are exact for slices and permutations of a packed array. Strides too tangled to decide
 * quickly count as overlapping. */
bool evt_overlaps_itself(const evt_tensor *tensor);
bool evt_tensors_overlap(const evt_tensor *a, const evt_tensor *b);

/* Whether elements with the same named coordinates are the same bytes. */
bool evt_tensors_coincide(const evt_tensor *a, const evt_tensor *b);

#endif

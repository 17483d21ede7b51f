/* The blocks of memory whose sizes are known: those that the simulator's evt_alloc has handed out.
 * On a GPU there are none. */
#ifndef EVT_HOST_ALLOCATIONS_H
#define EVT_HOST_ALLOCATIONS_H

#include "evt.h"

/* The address just past the block counts as its own, so nothing else may lie there. Returns false
 * if there is no memory for the note. */
bool evt_note_allocation(const void *start, size_t bytes);

void evt_forget_allocation(const void *start);

/* Refuses `bytes` from `data` on that start in a known block and run past its end. */
evt_status evt_check_allocation(const char *who, const char *name, const void *data, size_t bytes);

#endif

/* Every mbarrier belongs to a ring. */
#ifndef LOWER_RING_H
#define LOWER_RING_H

#include "lower/lowering.h"

/* Barriers that are used in turn: use number `position` takes slot `position % slots`. */
typedef struct {
    const Buffer *barriers;
    Val slots;
    Val first; /* the barrier of slot 0, where several rings share the buffer */
} Ring;

Ring full_ring(const Lowering *l);
Ring issued_ring(const Lowering *l);
Ring resident_ring(const Lowering *l, const Buffer *barriers);
Ring announced_ring(const Lowering *l);
Ring delivered_ring(const Lowering *l, Val warp);
Ring inputs_ring(const Lowering *l, Val warp);

void init_rings(const Lowering *l);
Val ring_slot(Ring ring, Val position);
Val ring_barrier(const Lowering *l, Ring ring, Val slot);

/* Waits until the barrier of use `position`, which is in `slot`, has completed. */
void ring_wait(const Lowering *l, Ring ring, Val slot, Val position);

/* A place in the ring of stages. */
typedef struct {
    Val stage, parity;
} Cursor;

Cursor start_cursor(const Lowering *l); /* the producer's */
Cursor cursor_at(const Lowering *l, const char *suffix /* of its names */, Val position);
Val stage_before(const Lowering *l, Val stage);
void wait_until_full(const Lowering *l, Cursor cursor);
void wait_until_empty(const Lowering *l, Cursor cursor);
void advance_cursor(const Lowering *l, Cursor cursor);

/* Each warp that took part arrives, once. */
void release_stage(const Lowering *l, Val stage, Val lane);
void announce_issued(const Lowering *l, Val group, Val lane);

#endif

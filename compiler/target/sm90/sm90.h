/* Hopper's warp roles and main loop. */
#ifndef TARGET_SM90_SM90_H
#define TARGET_SM90_SM90_H

#include "lower/main_loop.h"

/* roles.c */
void define_producer(Lowering *l);
void run_producer_and_consumers(const Consumer *c, Function *consumer);

/* main_loop.c */
void define_elastic_loop(Lowering *l);
void multiply_by_wgmma(Consumer *c);
void finish_wgmma(const Consumer *c);

/* Where wgmma number `slice` of a K block finds the operand's rows from 64 * `slab` on. `tile` is
 * the address of its slot. */
Val describe_operand(const Lowering *l, const MainLoop *loop, const Transfer *operand, Val tile,
                     Val slab, Val slice);

/* chained_loop.c */
void multiply_chain_by_wgmma(Consumer *c);

#endif

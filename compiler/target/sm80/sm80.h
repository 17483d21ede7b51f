/* The main loop that every GPU since Ampere has. */
#ifndef TARGET_SM80_SM80_H
#define TARGET_SM80_SM80_H

#include "lower/main_loop.h"

enum { MMA_COLS = 8 };

void define_stage_fills(Lowering *l);
void multiply_by_mma(Consumer *c);
void finish_mma(const Consumer *c);
void run_all_warps(const Consumer *c, Function *consumer);

#endif

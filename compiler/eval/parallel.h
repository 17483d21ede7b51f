/* Shares tasks out among the machine's cores. */
#ifndef EVAL_PARALLEL_H
#define EVAL_PARALLEL_H

#include <stdint.h>

enum { MAX_WORKERS = 32 };

/* From 1 to MAX_WORKERS. */
int count_workers(void);

/* No two tasks run at once with the same `worker`, which is below count_workers(). */
typedef void (*Task)(void *context, int worker, int64_t number);

/* Returns when all are done. `nanoseconds`, of one core for all of them, says how many threads are
 * worth starting. */
void run_in_parallel(Task task, void *context, int64_t count, double nanoseconds);

#endif

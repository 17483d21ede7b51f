/* Runs the threads of a cluster, and lets them sleep and wake. */
#ifndef EVT_SIM_SCHEDULER_H
#define EVT_SIM_SCHEDULER_H

#include "sim/machine.h"

/* Runs every cluster of a launch that has its settings and its stacks. */
evt_status evt_sim_run(Launch *launch);

/* Returns `status` from evt_sim_run at once. */
_Noreturn void evt_sim_abandon(evt_status status);

/* Abandons the launch if the flag of evt_sim_stop_when is set. For every loop that may be long. */
void evt_sim_stop_if_told(void);

Launch *evt_sim_launch(void);

/* Every instruction starts with this. Returns the thread that executes it. */
Thread *evt_sim_enter(const char *instruction, int line);

/* The same for an instruction that needs sm_90. */
Thread *evt_sim_enter_on_hopper(const char *instruction, int line);

/* Reports the thread's instruction if the kernel claims to run on GPUs older than `sm`. */
void evt_sim_require_sm(const Thread *self, int sm);

/* Lets others run. Returns at the thread's next turn, for which it must be runnable. */
void evt_sim_give_way(Thread *self);

/* A thread on a list of waiters is not runnable. Sleeping is enlisting and then giving way. */
void evt_sim_enlist(Thread *self, Thread **waiters, Obstacle obstacle);
void evt_sim_sleep(Thread *self, Thread **waiters, Obstacle obstacle);
void evt_sim_wake_all(Thread **waiters);

/* A number below `bound` under a seeded schedule, and 0 under the fixed one. */
uint32_t evt_sim_random(Launch *launch, uint32_t bound);

#endif

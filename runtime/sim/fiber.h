/* Fibers: functions with stacks of their own, which hand the processor to each other. */
#ifndef EVT_SIM_FIBER_H
#define EVT_SIM_FIBER_H

#include <stdbool.h>
#include <stddef.h>

/* swapcontext works everywhere, but makes a system call at every switch. */
#if !defined(EVT_SIM_UCONTEXT) && !(defined(__x86_64__) && defined(__ELF__))
#define EVT_SIM_UCONTEXT 1
#endif
#ifdef EVT_SIM_UCONTEXT
#include <ucontext.h>
#endif

/* A NaN that no computation yields. Local variables start out holding it. */
enum { REGISTER_POISON = 0x7fdead11 };

typedef struct Fiber Fiber;

/* A zeroed Fiber stands for the host thread's own stack. */
struct Fiber {
#ifdef EVT_SIM_UCONTEXT
    ucontext_t context;
#else
    void *stack_pointer;
#endif
    void (*run)(void);
    const void *stack;
    size_t stack_bytes;
    bool finished; /* set before its last switch */
};

typedef struct {
    char *memory;
    int count;
    bool guarded;
} Stacks;

bool evt_sim_take_stacks(Stacks *stacks, int count);
void evt_sim_return_stacks(const Stacks *stacks);

/* The first switch to the fiber will call `run`, which must not return, on stack `index`. */
void evt_sim_prepare_fiber(Fiber *fiber, const Stacks *stacks, int index, void (*run)(void));
void evt_sim_switch_fiber(Fiber *from, Fiber *to);

#endif

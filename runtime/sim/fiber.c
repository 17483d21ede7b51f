#include "sim/fiber.h"

#include "evt/sim.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#if defined(__SANITIZE_ADDRESS__)
#define WITH_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WITH_ASAN 1
#endif
#endif

#ifdef WITH_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

enum {
    SLOT_BYTES = 192 << 10,
    GUARD_BYTES = 64 << 10, /* at the bottom of each slot: a whole page on any host */
    POISONED_BYTES = 4 << 10,
    MOST_GUARDS = 10000, /* each makes two mappings, of the 65530 that Linux gives a process */
};

static _Thread_local Fiber *leaving, *entering;

/* ---- Stacks ---- */

/* Mapping and guarding stacks takes longer than a small launch, so one set is kept for the next. */
struct evt_sim_stack_pool {
    Stacks spare;
    atomic_bool is_locked;
    atomic_int guards; /* of the spare set and of those in use */
};

static evt_sim_stack_pool own_pool, *pool = &own_pool;

evt_sim_stack_pool *evt_sim_new_stack_pool(void) {
    return calloc(1, sizeof(evt_sim_stack_pool));
}

void evt_sim_use_stack_pool(evt_sim_stack_pool *shared) {
    pool = shared ? shared : &own_pool;
}

static Stacks exchange_spare(Stacks given) {
    while (atomic_exchange(&pool->is_locked, true)) continue;
    const Stacks taken = pool->spare;
    pool->spare = given;
    atomic_store(&pool->is_locked, false);
    return taken;
}

static void unmap(Stacks stacks) {
    if (stacks.memory) munmap(stacks.memory, (size_t)stacks.count * SLOT_BYTES);
    if (stacks.guarded) atomic_fetch_sub(&pool->guards, stacks.count);
}

/* A library that is unloaded would leave them behind. */
__attribute__((destructor)) static void unmap_own_spare(void) {
    if (pool == &own_pool) unmap(exchange_spare((Stacks){0}));
}

/* A stack works without its guard, so launches that run together do not use up the mappings. */
static void guard(Stacks *stacks) {
    stacks->guarded = atomic_fetch_add(&pool->guards, stacks->count) + stacks->count <= MOST_GUARDS;
    if (!stacks->guarded) atomic_fetch_sub(&pool->guards, stacks->count);
    for (int i = 0; stacks->guarded && i < stacks->count; i++)
        (void)mprotect(stacks->memory + (size_t)i * SLOT_BYTES, GUARD_BYTES, PROT_NONE);
}

bool evt_sim_take_stacks(Stacks *stacks, int count) {
    *stacks = exchange_spare((Stacks){0});
    if (stacks->count < count) {
        unmap(*stacks);
        void *memory = mmap(NULL, (size_t)count * SLOT_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED) return false;
        *stacks = (Stacks){memory, count};
    }
    if (!stacks->guarded) guard(stacks);
    return true;
}

void evt_sim_return_stacks(const Stacks *stacks) {
    const size_t bytes = (size_t)stacks->count * SLOT_BYTES;
    ASAN_UNPOISON_MEMORY_REGION(stacks->memory, bytes); /* abandoned frames left their red zones */
    unmap(exchange_spare(*stacks));
}

/* ---- Telling AddressSanitizer which stack is in use ---- */

#ifdef WITH_ASAN
static void announce_leaving(void **fake_stack) {
    __sanitizer_start_switch_fiber(leaving->finished ? NULL : fake_stack, entering->stack,
                                   entering->stack_bytes);
}

static void announce_entered(void *fake_stack) {
    __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack, &leaving->stack_bytes);
}
#else
static void announce_leaving(void **fake_stack) {
    (void)fake_stack;
}

static void announce_entered(void *fake_stack) {
    (void)fake_stack;
}
#endif

static void begin(void) {
    announce_entered(NULL);
    entering->run();
}

/* ---- The switch itself ---- */

#ifdef EVT_SIM_UCONTEXT
static void prepare_context(Fiber *fiber, char *stack) {
    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = fiber->stack_bytes};
    makecontext(&fiber->context, begin, 0);
}

static void swap_context(Fiber *from, Fiber *to) {
    swapcontext(&from->context, &to->context);
}
#else
enum { SAVED_REGISTERS = 6 };

/* Pushes the registers that a callee must preserve, and pops those of another stack. */
void evt_sim_swap_stack(void **save, void *resume);
__asm__(".pushsection .text\n"
        ".globl evt_sim_swap_stack\n"
        ".hidden evt_sim_swap_stack\n"
        ".type evt_sim_swap_stack, @function\n"
        "evt_sim_swap_stack:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".size evt_sim_swap_stack, . - evt_sim_swap_stack\n"
        ".popsection");

/* Lays the stack out so that the swap "returns" into begin, as if that had just been called. */
static void prepare_context(Fiber *fiber, char *stack) {
    uintptr_t *top = (uintptr_t *)(stack + fiber->stack_bytes);
    *--top = 0;
    *--top = (uintptr_t)begin;
    for (int i = 0; i < SAVED_REGISTERS; i++) *--top = 0;
    fiber->stack_pointer = top;
}

static void swap_context(Fiber *from, Fiber *to) {
    evt_sim_swap_stack(&from->stack_pointer, to->stack_pointer);
}
#endif

void evt_sim_prepare_fiber(Fiber *fiber, const Stacks *stacks, int index, void (*run)(void)) {
    char *stack = stacks->memory + (size_t)index * SLOT_BYTES + GUARD_BYTES;
    /* Stacks that all ended at one offset in a page would compete for the same cache sets. */
    const size_t bytes = SLOT_BYTES - GUARD_BYTES - index % 32 * 128;
    *fiber = (Fiber){.run = run, .stack = stack, .stack_bytes = bytes};
    ASAN_UNPOISON_MEMORY_REGION(stack, bytes);
    uint32_t *locals = (uint32_t *)(stack + bytes - POISONED_BYTES);
    for (int i = 0; i < POISONED_BYTES / 4; i++) locals[i] = REGISTER_POISON;
    prepare_context(fiber, stack);
}

void evt_sim_switch_fiber(Fiber *from, Fiber *to) {
    void *fake_stack = NULL;
    leaving = from;
    entering = to;
    announce_leaving(&fake_stack);
    swap_context(from, to);
    announce_entered(fake_stack);
}

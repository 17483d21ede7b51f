#include "sim/fiber.h"

#include <stdatomic.h>
#include <stdint.h>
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
};

static _Thread_local Fiber *leaving, *entering;

/* ---- Stacks ---- */

/* Mapping and guarding stacks takes longer than a small launch, so one set is kept for the next. */
static Stacks spare;
static atomic_flag spare_is_locked = ATOMIC_FLAG_INIT;

static Stacks exchange_spare(Stacks given) {
    while (atomic_flag_test_and_set(&spare_is_locked)) continue;
    const Stacks taken = spare;
    spare = given;
    atomic_flag_clear(&spare_is_locked);
    return taken;
}

static void unmap(Stacks stacks) {
    if (stacks.memory) munmap(stacks.memory, (size_t)stacks.count * SLOT_BYTES);
}

bool evt_sim_take_stacks(Stacks *stacks, int count) {
    *stacks = exchange_spare((Stacks){0});
    if (stacks->count >= count) return true;
    unmap(*stacks);
    void *memory = mmap(NULL, (size_t)count * SLOT_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return false;
    *stacks = (Stacks){memory, count};
    /* A process may have only so many mappings. A stack whose guard is refused still works. */
    for (int i = 0; i < count; i++)
        (void)mprotect(stacks->memory + (size_t)i * SLOT_BYTES, GUARD_BYTES, PROT_NONE);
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

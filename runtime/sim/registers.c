#include "sim/registers.h"

#include "sim/report.h"
#include "sim/scheduler.h"
#include "sim/warp.h"

enum { SM_REGISTERS = 1 << 16, LEAST = 24, MOST = 256, GRANULE = 8 };

int evt_sim_registers_at_start(const evt_kernel *kernel) {
    const int share = SM_REGISTERS / kernel->threads / GRANULE * GRANULE;
    return share < MOST ? share : MOST;
}

static void set_registers(Thread *self, int count, int least, int most) {
    static const Collective collective = {WHOLE_WARP, NULL};
    Block *block = self->block;
    Warp *warp = self->warp;
    if (count < least || count > most || count % GRANULE)
        evt_sim_refuse(self->site, "illegal operand",
                       "asks for %d registers, but needs a multiple of %d from %d to %d", count,
                       GRANULE, least, most);
    evt_sim_converge(self, &collective, NULL);
    /* The first lane to get past the wait makes the change, and leaves none for the others. */
    while (count - warp->registers > block->spare_registers)
        evt_sim_sleep(self, &block->register_waiters,
                      (Obstacle){.registers = count - warp->registers});
    block->spare_registers -= count - warp->registers;
    warp->registers = count;
    evt_sim_wake_all(&block->register_waiters);
    evt_sim_converge(self, &collective, NULL);
}

void evt_sim_registers_release(int count, int line) {
    Thread *self = evt_sim_enter_on_hopper("registers_release", line);
    set_registers(self, count, LEAST, self->warp->registers);
}

void evt_sim_registers_acquire(int count, int line) {
    Thread *self = evt_sim_enter_on_hopper("registers_acquire", line);
    set_registers(self, count, self->warp->registers, MOST);
}

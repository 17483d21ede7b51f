/* Which kernel functions have run: a launcher may have several to choose from. */
#include "evt_kernel.h"

enum { MAX_NAMES = 64 };

static _Thread_local const char *names[MAX_NAMES + 1];

void evt_sim_note_kernel(const char *name) {
    int at = 0;
    while (names[at] && names[at] != name) at++;
    if (at < MAX_NAMES) names[at] = name;
}

const char *const *evt_sim_kernels_run(void) {
    return names;
}

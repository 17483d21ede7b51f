/* Ctrl-C and its like are held back for as long as a temporary file exists, and take effect once
 * it is gone. So no handler has to know what to remove. */
#ifndef DRIVER_SIGNALS_H
#define DRIVER_SIGNALS_H

#include <signal.h>

/* Returns what to give to release_signals. */
static inline sigset_t hold_signals(void) {
    sigset_t held, before;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigaddset(&held, SIGTERM);
    sigaddset(&held, SIGHUP);
    sigaddset(&held, SIGPIPE);
    sigaddset(&held, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &held, &before);
    return before;
}

static inline void release_signals(const sigset_t *before) {
    sigprocmask(SIG_SETMASK, before, NULL);
}

#endif

#include "driver/signals.h"

#include "base/base.h"

#include <signal.h>
#include <unistd.h>

static const int held[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

static struct sigaction earlier_actions[COUNT(held)];
static volatile sig_atomic_t waiting;
static int depth;

/* The handler is reset on entry, so that the shell sees a process that the signal ended. */
static void say_and_stop(int signal) {
    static const char message[] = "\nevtc: interrupted; no file is left half written\n";
    if (write(STDERR_FILENO, message, sizeof message - 1) < 0) _exit(128 + signal);
    raise(signal);
}

void set_up_signals(void) {
    signal(SIGXFSZ, SIG_IGN);
    struct sigaction earlier, action = {.sa_handler = say_and_stop, .sa_flags = SA_RESETHAND};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, NULL, &earlier);
    if (earlier.sa_handler != SIG_IGN) sigaction(SIGINT, &action, NULL);
}

static void note_signal(int signal) {
    waiting = signal;
}

/* A mask would cover only this thread, and CUDA starts others. */
void hold_signals(void) {
    if (depth++ > 0) return;
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < COUNT(held); i++) {
        sigaction(held[i], NULL, &earlier_actions[i]);
        if (earlier_actions[i].sa_handler != SIG_IGN) sigaction(held[i], &action, NULL);
    }
}

void release_signals(void) {
    if (--depth > 0) return;
    for (int i = 0; i < COUNT(held); i++) sigaction(held[i], &earlier_actions[i], NULL);
    const int signal = waiting;
    waiting = 0;
    if (signal) raise(signal);
}

bool is_interrupted(void) {
    return waiting != 0;
}

#include "driver/run/crash.h"

#include "driver/exit.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const struct {
    int signal;
    const char *meaning;
} crashes[] = {
    {SIGFPE, "an integer division by zero, or one that overflows"},
    {SIGSEGV, "an invalid memory access; look for an array overrun, a bad pointer or recursion"},
    {SIGBUS, "an invalid memory access; look for an array overrun or a bad pointer"},
    {SIGILL, "a trap; look for undefined behaviour, such as a division by zero"},
    {SIGTRAP, "a trap; look for undefined behaviour, such as a division by zero"},
    {SIGABRT, "an abort; look for a failed assertion or an array overrun"},
};

/* A handler takes no arguments of ours. */
static const char *culprit;
static struct sigaction earlier_actions[COUNT(crashes)];
static stack_t earlier_stack;

/* The crash may have left stdio in any state. */
static void say(const char *text) {
    if (write(STDERR_FILENO, text, strlen(text)) < 0) _exit(EXIT_FAILED);
}

static void report_crash(int signal) {
    say("evtc: error: the code in '");
    say(culprit);
    say("' crashed with ");
    for (int i = 0; i < COUNT(crashes); i++)
        if (crashes[i].signal == signal) say(crashes[i].meaning);
    say("\n");
    _exit(EXIT_FAILED);
}

void catch_crashes(const char *name) {
    static char stack[1 << 16]; /* the kernel's own may be what it overran */
    fflush(stdout);
    culprit = name;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, &earlier_stack);
    struct sigaction action = {.sa_handler = report_crash, .sa_flags = SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < COUNT(crashes); i++)
        sigaction(crashes[i].signal, &action, &earlier_actions[i]);
}

void stop_catching_crashes(void) {
    for (int i = 0; i < COUNT(crashes); i++)
        sigaction(crashes[i].signal, &earlier_actions[i], NULL);
    sigaltstack(&earlier_stack, NULL);
}

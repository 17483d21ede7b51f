/* What the process prints on standard error, and what it does about signals. */
#include "driver/system.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static int columns_shown;

void show_progress(const char *stage, int done, int total) {
    erase_progress();
    if (isatty(STDERR_FILENO))
        columns_shown = done ? fprintf(stderr, "%s %d of %d", stage, done, total)
                             : fprintf(stderr, "%s %d", stage, total);
    else if (done == 0)
        fprintf(stderr, "%s %d\n", stage, total);
}

/* Spaces work on every terminal, even one that knows no escape codes. */
void erase_progress(void) {
    if (columns_shown > 0) fprintf(stderr, "\r%*s\r", columns_shown, "");
    columns_shown = 0;
}

void print_error(const char *format, ...) {
    erase_progress();
    fflush(stdout); /* so that a log of both streams keeps their order */
    va_list arguments;
    va_start(arguments, format);
    fputs("evtc: error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

/* ---- Interruptions ---- */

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

/* ---- Crashes ---- */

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
static struct sigaction earlier_crash_actions[COUNT(crashes)];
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
        sigaction(crashes[i].signal, &action, &earlier_crash_actions[i]);
}

void stop_catching_crashes(void) {
    for (int i = 0; i < COUNT(crashes); i++)
        sigaction(crashes[i].signal, &earlier_crash_actions[i], NULL);
    sigaltstack(&earlier_stack, NULL);
}

#include "driver/run/build.h"

#include "driver/progress.h"
#include "driver/run/binary.h"
#include "driver/signals.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

enum { MAX_MESSAGE_BYTES = 1 << 16, MAX_OPEN_FOLDERS = 8 };

typedef struct {
    Build *build;
    const char *folder, *source, *library, *log;
    pid_t compiler; /* while it runs */
} Job;

typedef struct {
    Arena *arena;
    const Toolchain *toolchain;
    bool quiet; /* the compilers' messages go to their logs */
    VEC(Job *) jobs;
    int running, finished;
} Workshop;

/* ---- Folders ---- */

static Exit make_folder(const Workshop *shop, Job *job) {
    Arena *arena = shop->arena;
    const char *parent = shop->toolchain->temporary_folder;
    char *folder = format(arena, "%s/evtc-XXXXXX", parent);
    if (!mkdtemp(folder)) return FAIL("cannot make a folder in '%s': %s", parent, strerror(errno));
    job->folder = folder;
    job->source =
        format(arena, "%s/kernel.%s", folder, shop->toolchain->machine == ON_GPU ? "cu" : "c");
    job->library = format(arena, "%s/kernel.so", folder);
    job->log = format(arena, "%s/log", folder);
    return EXIT_OK;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

static void remove_folder(Job *job) {
    if (job->folder) nftw(job->folder, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    job->folder = NULL;
}

/* A copy with a plain name is what gets compiled, since nvcc passes paths through a shell. */
static Exit write_copy(Arena *arena, const Job *job) {
    const Source *cuda = job->build->cuda;
    Text text = {.arena = arena};
    append(&text, "#line 1 \"");
    for (const char *at = cuda->name; *at; at++)
        append(&text, strchr("\"\\?\r\n", *at) ? "\\%03o" : "%c", *at);
    append(&text, "\"\n");
    append_bytes(&text, cuda->text, cuda->length);
    Outputs outputs = {0};
    PUSH(arena, outputs, MAKE(arena, Output, job->source, text.bytes, text.length));
    return write_outputs(arena, outputs);
}

/* ---- Compilers ---- */

static char *const *command_line(Arena *arena, const Toolchain *tools, const Job *job) {
    /* No kernel calls these, so the linker would leave them out. */
#define AS_LINKER_OPTION(name) "-Xlinker", "--undefined=evt_" #name,
    const char *const rest[] = {RUNTIME_FUNCTIONS(AS_LINKER_OPTION) "-shared",
                                "-I",
                                tools->include,
                                "-o",
                                job->library,
                                job->source,
                                tools->library,
                                "-lm",
                                NULL};
    Strings words = {0};
    EACH (word, tools->command) PUSH(arena, words, word);
    for (int i = 0; i < COUNT(rest); i++) PUSH(arena, words, rest[i]);
    return (char *const *)words.items;
}

/* The compiler's own temporary files go into the folder too, in case it is stopped. */
static char *const *environment(Arena *arena, const Job *job) {
    Strings settings = {0};
    for (char **setting = environ; *setting; setting++)
        if (strncmp(*setting, "TMPDIR=", strlen("TMPDIR=")) != 0) PUSH(arena, settings, *setting);
    PUSH(arena, settings, format(arena, "TMPDIR=%s", job->folder));
    PUSH(arena, settings, NULL);
    return (char *const *)settings.items;
}

static int spawn_compiler(const Workshop *shop, Job *job) {
    char *const *argv = command_line(shop->arena, shop->toolchain, job);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (shop->quiet) {
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, job->log, O_WRONLY | O_CREAT,
                                         0600);
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    }
    const int error =
        posix_spawnp(&job->compiler, argv[0], &actions, NULL, argv, environment(shop->arena, job));
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static Exit start_job(Workshop *shop, Build *build) {
    Job *job = MAKE(shop->arena, Job, build);
    PUSH(shop->arena, shop->jobs, job);
    TRY(make_folder(shop, job));
    TRY(write_copy(shop->arena, job));
    const int error = spawn_compiler(shop, job);
    if (error)
        return FAIL("cannot run '%s': %s; install it, or name another compiler in %s",
                    shop->toolchain->command.items[0], strerror(error), shop->toolchain->variable);
    shop->running++;
    return EXIT_OK;
}

/* Returns NULL, or else why there is no library. */
static const char *open_library(const Workshop *shop, const Job *job, int status) {
    Arena *arena = shop->arena;
    const char *compiler = shop->toolchain->command.items[0], *name = job->build->cuda->name;
    if (WIFSIGNALED(status))
        return format(arena, "%s was stopped: %s", compiler, strsignal(WTERMSIG(status)));
    if (status != 0) return format(arena, "%s could not build '%s'", compiler, name);
    job->build->library = dlopen(job->library, RTLD_NOW);
    return job->build->library ? NULL : format(arena, "cannot load '%s': %s", name, dlerror());
}

static void finish_job(Workshop *shop, Job *job, int status) {
    Text messages = {.arena = shop->arena};
    if (shop->quiet) read_file(job->log, MAX_MESSAGE_BYTES, "", &messages);
    job->build->messages = text_string(&messages);
    job->build->failure = open_library(shop, job, status);
    job->compiler = 0;
    remove_folder(job);
    shop->running--;
    shop->finished++;
}

static void wait_for_a_job(Workshop *shop) {
    int status = 0;
    const pid_t child = wait(&status);
    /* If SIGCHLD is ignored, the wait fails once all have ended, and their libraries must tell. */
    EACH (job, shop->jobs)
        if (job->compiler && (job->compiler == child || child < 0)) finish_job(shop, job, status);
}

static Exit run_jobs(Workshop *shop, Builds builds) {
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
    Exit status = EXIT_OK;
    hold_signals();
    for (;;) {
        const bool more = shop->jobs.count < builds.count && status == EXIT_OK && !is_interrupted();
        if (more && (shop->running == 0 || shop->running < cores)) {
            status = start_job(shop, builds.items[shop->jobs.count]);
            continue;
        }
        if (shop->running == 0) break;
        wait_for_a_job(shop);
        if (shop->quiet) show_progress("building", shop->finished, builds.count);
    }
    EACH (job, shop->jobs) remove_folder(job);
    erase_progress();
    release_signals();
    return status;
}

Exit build_one(Arena *arena, const Toolchain *toolchain, Build *build) {
    TRY(run_jobs(&(Workshop){arena, toolchain}, (Builds){&build, 1, 1}));
    return build->library ? EXIT_OK : FAIL("%s", build->failure);
}

Exit build_all(Arena *arena, const Toolchain *toolchain, Builds builds) {
    show_progress("building", 0, builds.count);
    return run_jobs(&(Workshop){arena, toolchain, .quiet = true}, builds);
}

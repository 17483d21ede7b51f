#include "driver/toolchain.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

/* The folder with include/ and lib/: that of evtc in a build, and the one above once installed. */
static Exit find_runtime(Arena *arena, const char **root) {
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program)) return FAIL("cannot tell where evtc is installed");
    const char *beside = folder_of(arena, program), *above = folder_of(arena, beside);
    *root = exists(format(arena, "%s/include/evt_kernel.h", beside)) ? beside : above;
    if (exists(format(arena, "%s/include/evt_kernel.h", *root))) return EXIT_OK;
    return FAIL("cannot find the runtime: there is no include/evt_kernel.h in '%s' or '%s'", beside,
                above);
}

static void add_words(Arena *arena, Strings *words, const char *text, const char *separators) {
    char *rest = format(arena, "%s", text);
    for (const char *word; (word = strsep(&rest, separators));)
        if (*word) PUSH(arena, *words, word);
}

/* As in make, the variable may hold options after the program. */
static Strings command_from(Arena *arena, const char *variable, const char *usual,
                            const char *options) {
    Strings command = {0};
    const char *value = getenv(variable);
    if (value) add_words(arena, &command, value, " \t");
    if (command.count == 0) PUSH(arena, command, usual);
    add_words(arena, &command, options, " ");
    return command;
}

static bool is_installed(Arena *arena, const char *program) {
    if (strchr(program, '/')) return exists(program);
    const char *path = getenv("PATH");
    Strings folders = {0};
    add_words(arena, &folders, path ? path : "", ":");
    EACH (folder, folders)
        if (exists(format(arena, "%s/%s", folder, program))) return true;
    return false;
}

/* ---- The GPU ---- */

/* Asks the driver directly, so that evtc itself needs no CUDA to build or to start. */
static bool ask_driver(Gpu *gpu) {
    enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) return false;
    int (*start)(unsigned), (*find)(int *, int), (*name)(char *, int, int),
        (*query)(int *, int, int);
    *(void **)&start = dlsym(driver, "cuInit");
    *(void **)&find = dlsym(driver, "cuDeviceGet");
    *(void **)&name = dlsym(driver, "cuDeviceGetName");
    *(void **)&query = dlsym(driver, "cuDeviceGetAttribute");
    int device = 0, major = 0, minor = 0;
    const bool found = start && find && name && query && start(0) == 0 && find(&device, 0) == 0 &&
                       name(gpu->name, sizeof gpu->name, device) == 0 &&
                       query(&major, CAPABILITY_MAJOR, device) == 0 &&
                       query(&minor, CAPABILITY_MINOR, device) == 0;
    gpu->sm = 10 * major + minor;
    return found;
}

static Strings nvcc_command(Arena *arena, const char *options) {
    return command_from(arena, "NVCC", "nvcc", options);
}

static const char *find_obstacle(Arena *arena, Gpu *gpu) {
    if (!ask_driver(gpu)) return "no GPU found";
    if (gpu->sm < SM_AMPERE)
        return format(arena, "the %s is sm_%d, and kernels need sm_80 or newer", gpu->name,
                      gpu->sm);
    const char *nvcc = nvcc_command(arena, "").items[0];
    return is_installed(arena, nvcc) ? NULL : format(arena, "%s is not on the PATH", nvcc);
}

Gpu find_gpu(Arena *arena, Machine wanted) {
    Gpu gpu = {.obstacle = "it was not asked for"};
    if (wanted == ON_GPU || wanted == ON_BEST) gpu.obstacle = find_obstacle(arena, &gpu);
    return gpu;
}

/* Returns NULL, or else why the GPU cannot be used. */
static const char *use_gpu(Arena *arena, const char *root, const Gpu *gpu, Target target,
                           Toolchain *toolchain) {
    const char *arch = target == TARGET_SM_90A ? "90a" : format(arena, "%d", gpu->sm);
    toolchain->machine = ON_GPU;
    toolchain->description = format(arena, "the GPU (%s)%s", gpu->name,
                                    target == TARGET_SM_80 ? " with --target sm_80" : "");
    toolchain->variable = "NVCC";
    toolchain->command = nvcc_command(
        arena, format(arena, "-gencode=arch=compute_%s,code=sm_%s -Xcompiler -fPIC", arch, arch));
    toolchain->library = format(arena, "%s/lib/libevt.a", root);
    return exists(toolchain->library) ? NULL : "evtc was built without the CUDA Toolkit";
}

Exit find_toolchain(Arena *arena, Machine wanted, const Gpu *gpu, Target target,
                    Toolchain *toolchain) {
    const char *root = NULL;
    TRY(find_runtime(arena, &root));
    toolchain->include = format(arena, "%s/include", root);
    const char *why = "";
    if (wanted != ON_SIMULATOR) {
        const char *obstacle =
            gpu->obstacle ? gpu->obstacle : use_gpu(arena, root, gpu, target, toolchain);
        if (!obstacle) return EXIT_OK;
        if (wanted == ON_GPU) return FAIL("cannot run on a GPU: %s; --on sim needs none", obstacle);
        why = format(arena, " (%s)", obstacle);
    }
    toolchain->machine = ON_SIMULATOR;
    toolchain->description = format(arena, "the simulator%s", why);
    toolchain->variable = "CC";
    toolchain->command = command_from(arena, "CC", "cc", "-O1 -fPIC");
    toolchain->library = format(arena, "%s/lib/libevt-sim.a", root);
    return EXIT_OK;
}

/* The evtc command. */
#include "driver/command.h"

#include <errno.h>
#include <stdio.h>

/* The man page is made from it. It is in two parts, since C promises no string over 4095 bytes. */
static const char help[] =
    "usage: evtc [OPTION]... FILE.evt\n"
    "       evtc run [OPTION]... FILE.evt [NAME=VALUE]...\n"
    "       evtc explain [OPTION]... FILE.evt [NAME=VALUE]...\n"
    "       evtc tune [OPTION]... FILE.evt [NAME=VALUE]...\n"
    "       evtc grad [OPTION]... FILE.evt\n"
    "       evtc pack DENSE.npy --dtype DTYPE --data FILE --meta FILE [--prune]\n"
    "       evtc pack FOLDER --from FORMAT -o FOLDER [--act-order]\n"
    "       evtc unpack DENSE.npy --dtype DTYPE --data FILE --meta FILE K=COLUMNS\n"
    "\n"
    "Compiles matmuls, elementwise operations and reductions to fused CUDA kernels.\n"
    "`evtc run` also builds and runs one, and checks it against a float64 reference.\n"
    "A FILE of - is standard input or output.\n"
    "\n"
    "  -o FILE          write the CUDA to FILE, not to standard output\n"
    "  --header FILE    write the C header to FILE\n"
    "  -D NAME=VALUE    override a const (a value or a dtype), or fix a size\n"
    "  --target ARCH    sm_90a for Hopper (the default), sm_80 for any GPU since Ampere, or\n"
    "                   sm_80,sm_90a for one file that picks by the GPU at launch\n"
    "  --standalone     put the runtime in the file, which then needs only the CUDA Toolkit\n"
    "  --prefix TEXT    start every exported C name with TEXT\n"
    "  --single         generate just the largest tile: shorter code, slower at small sizes\n"
    "  --example x=SHAPE:STRIDES[:OFFSET]\n"
    "                   take x's layout and alignment from a tensor, as in x=128,60:64,1:4\n"
    "  --dump=STAGE     print tensors, graph, dot, plan, kernel or all, and no CUDA\n"
    "  --dump=interface print each kernel's argument struct as JSON\n"
    "  --kernel NAME    take just this one of the file's kernels\n"
    "  -MD              also write a rule for Make with the included files, as cc does\n"
    "  -MF FILE         write that rule to FILE\n"
    "  -MT TARGET       make TARGET its target\n"
    "  -MP              add an empty rule for each included file\n"
    "  -Werror          make warnings errors\n"
    "  --color=WHEN     auto, always or never\n"
    "  --print-prefix   print the folder that has include/, lib/ and share/evt/evt.mk\n"
    "  --help           print this\n"
    "  --version        print the version\n";

static const char help_on_subcommands[] =
    "For `evtc run`:\n"
    "  NAME=VALUE       a size (M=512), a scalar (alpha=0.5), or a tensor's file (x=x.npy);\n"
    "                   sizes also come from files, and inputs not given are random;\n"
    "                   to save an output (y=y.npy), give every input or none\n"
    "  --on WHERE       gpu, sim or reference; by default a suitable GPU, or else sim\n"
    "  --check HOW      full, sample (of large outputs; the default) or none\n"
    "  --cu FILE        run every variant in this edited copy of the generated CUDA\n"
    "  --trace FILE     run on the simulator, and write its timeline for Perfetto\n"
    "  --banks          run on the simulator, and count shared memory's bank conflicts\n"
    "\n"
    "`evtc explain` says what the compiler made of a kernel, and why. With sizes, it also\n"
    "counts waves and bytes. It takes -o, --kernel, -D, --target and --example, and:\n"
    "  --html           write a page with pictures, and the source beside the CUDA\n"
    "\n"
    "`evtc tune` times schedules on the GPU, and prints the fastest as a block to paste. It\n"
    "takes NAME=VALUE, --check, --kernel, -D, --target and --example as `evtc run` does.\n"
    "\n"
    "`evtc grad` prints NAME_forward and NAME_backward for each kernel, as evt source. It\n"
    "takes -o, --kernel, -D, --target and -MD. --dump=interface says what each parameter is.\n"
    "  --wrt x,w        the inputs that get a gradient; by default every float tensor\n"
    "  --of y,z         the outputs that are given one; by default every float output\n"
    "\n"
    "`evtc pack` compresses 2:4 sparse weights, and `evtc unpack` writes them back:\n"
    "  --dtype DTYPE    e4m3 or e5m2, which the values are rounded to\n"
    "  --data FILE      the kept values, as a 2-D uint8 .npy file\n"
    "  --meta FILE      their places, likewise\n"
    "  --prune          first keep only the two largest of each four\n"
    "\n"
    "`evtc pack --from` converts a 4-bit layer's qweight.npy, qzeros.npy, scales.npy and, for\n"
    "GPTQ, g_idx.npy to w.npy, scale.npy and zero.npy for `evtc run`, and prints their sizes:\n"
    "  --from FORMAT    gptq, gptq_v2 or awq (its GEMM version)\n"
    "  --act-order      sort the columns by group, and write order.npy, by which to gather x\n"
    "\n"
    "Exit status: 0; 1 for a bad program, file or result, an output that could not be\n"
    "checked, or a hazard; 2 for bad usage.\n";

static Exit print_prefix(Arena *arena) {
    const char *root = NULL;
    TRY(find_runtime(arena, &root));
    puts(root);
    return EXIT_OK;
}

static Exit act(Arena *arena, int argc, char **argv) {
    Options options;
    TRY(parse_options(arena, argc, argv, &options));
    switch (options.action) {
    case ACTION_COMPILE: TRY(compile_command(arena, &options)); break;
    case ACTION_RUN: TRY(run_command(arena, &options)); break;
    case ACTION_EXPLAIN: TRY(explain_command(arena, &options)); break;
    case ACTION_TUNE: TRY(tune_command(arena, &options)); break;
    case ACTION_GRAD: TRY(grad_command(arena, &options)); break;
    case ACTION_PACK:
        TRY((options.pack.from == FROM_DENSE ? pack_command : convert_checkpoint)(arena, &options));
        break;
    case ACTION_UNPACK: TRY(unpack_command(arena, &options)); break;
    case ACTION_HELP: printf("%s\n%s", help, help_on_subcommands); break;
    case ACTION_VERSION: puts("evtc " EVT_VERSION); break;
    case ACTION_PRINT_PREFIX: TRY(print_prefix(arena)); break;
    }
    if (fflush(stdout) == 0 && !ferror(stdout)) return EXIT_OK;
    return FAIL("cannot write standard output: %s", strerror(errno));
}

int main(int argc, char **argv) {
    Arena arena = {0};
    set_up_signals();
    const Exit status = act(&arena, argc, argv);
    arena_free(&arena);
    return status;
}

#include "driver/combinations.h"

static Exit check_packing(const Options *options) {
    const PackOptions *pack = &options->pack;
    const bool unpacks = options->action == ACTION_UNPACK;
    if (!(unpacks ? options->output : options->input))
        return MISUSE("no file %s the dense matrix; see evtc --help", unpacks ? "for" : "with");
    if (!dtype_is_fp8(pack->dtype)) return MISUSE("--dtype is needed: e4m3 or e5m2");
    if (!pack->data || !pack->meta) return MISUSE("both --data and --meta are needed");
    if (!unpacks && options->output) return MISUSE("`evtc pack` writes --data and --meta, not -o");
    if (unpacks && pack->prune) return MISUSE("--prune is an option of `evtc pack`");
    if (unpacks && pack->columns < 0)
        return MISUSE("`evtc unpack` needs the number of columns, as in K=4096: padding hides it");
    return EXIT_OK;
}

static Exit check_tuning(const Options *options) {
    if (options->output || options->header || options->compile.dumps)
        return MISUSE("`evtc tune` only prints a schedule, so it takes no -o, --header or --dump");
    if (options->edited_cuda || (options->machine != ON_BEST && options->machine != ON_GPU))
        return MISUSE("`evtc tune` times its own code on the GPU, so it takes no --cu or --on");
    return EXIT_OK;
}

static Exit check_explaining(const Options *options) {
    if (options->header || options->compile.dumps)
        return MISUSE(
            "`evtc explain` writes only its explanation, so it takes no --header or --dump");
    if (options->edited_cuda || options->machine != ON_BEST)
        return MISUSE("`evtc explain` runs nothing, so it takes no --cu or --on");
    return EXIT_OK;
}

/* Only the simulator has a timeline. */
static Exit settle_tracing(Options *options) {
    if (options->action != ACTION_RUN) return MISUSE("--trace is an option of `evtc run`");
    if (same(options->trace, "-")) return MISUSE("--trace -: standard output is for the report");
    if (options->machine != ON_BEST && options->machine != ON_SIMULATOR)
        return MISUSE("--trace draws the simulator's timeline, so it needs --on sim");
    options->machine = ON_SIMULATOR;
    return EXIT_OK;
}

Exit check_combination(Options *options) {
    if (is_packing(options->action)) return check_packing(options);
    if (!takes_input(options->action)) return EXIT_OK;
    if (!options->input) return MISUSE("no input file; see evtc --help");
    if (options->html && options->action != ACTION_EXPLAIN)
        return MISUSE("--html is an option of `evtc explain`");
    const bool checks = options->action == ACTION_RUN || options->action == ACTION_TUNE;
    if (options->has_coverage && !checks)
        return MISUSE("--check is an option of `evtc run` and `evtc tune`");
    if (options->has_coverage && options->machine == ON_REFERENCE)
        return MISUSE("--on reference runs no kernel, so it cannot take --check");
    if (options->trace) TRY(settle_tracing(options));
    if (options->action == ACTION_TUNE) return check_tuning(options);
    if (options->action == ACTION_EXPLAIN) return check_explaining(options);
    const bool run_only = options->machine != ON_BEST || options->edited_cuda;
    if (run_only && options->action != ACTION_RUN)
        return MISUSE("--on and --cu are options of `evtc run`");
    if (options->edited_cuda && options->machine == ON_REFERENCE)
        return MISUSE("--on reference runs no CUDA, so it cannot take --cu");
    return EXIT_OK;
}

/* Which options each subcommand needs, and which it refuses. */
#include "driver/command.h"

static Exit check_conversion(const Options *options) {
    const PackOptions *pack = &options->pack;
    if (options->action == ACTION_UNPACK) return MISUSE("--from is an option of `evtc pack`");
    if (dtype_is_fp8(pack->dtype) || pack->data || pack->meta || pack->prune)
        return MISUSE("--dtype, --data, --meta and --prune are for sparse weights, not for --from");
    if (!options->input || !*options->input)
        return MISUSE("no folder with the checkpoint's arrays; see evtc --help");
    if (!options->output || same(options->output, "-"))
        return MISUSE("--from needs -o FOLDER, for w.npy, scale.npy and zero.npy");
    return EXIT_OK;
}

static Exit check_packing(const Options *options) {
    const PackOptions *pack = &options->pack;
    if (pack->from != FROM_DENSE) return check_conversion(options);
    if (pack->act_order) return MISUSE("--act-order is an option of `evtc pack --from`");
    const bool unpacks = options->action == ACTION_UNPACK;
    if (!(unpacks ? options->output : options->input))
        return MISUSE("no file %s the dense matrix; see evtc --help", unpacks ? "for" : "with");
    if (!dtype_is_fp8(pack->dtype))
        return MISUSE("--dtype is needed: e4m3 or e5m2%s",
                      unpacks ? "" : "; or --from, for a checkpoint");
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

static Exit check_differentiating(const Options *options) {
    const CompileOptions *compile = &options->compile;
    if (options->header || compile->standalone || compile->prefix || compile->single ||
        compile->examples.count || (compile->dumps & ~DUMP_INTERFACE))
        return MISUSE("`evtc grad` writes evt source, so it takes no --header, --standalone, "
                      "--prefix, --single or --example, and no --dump but the interface");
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

/* What concerns only the files that a build takes. */
static Exit check_building(const Options *options) {
    const DependencyOptions *rule = &options->dependencies;
    if (!rule->is_wanted && (rule->path || rule->targets.count || rule->has_phony_targets))
        return MISUSE("-MF, -MT and -MP shape the rule that -MD asks for, and there is no -MD");
    if (options->action == ACTION_GRAD) return check_differentiating(options);
    if (options->wrt.count || options->of.count)
        return MISUSE("--wrt and --of are options of `evtc grad`");
    if (options->action == ACTION_COMPILE) return EXIT_OK;
    if (options->compile.for_every_gpu) return MISUSE("a subcommand takes one --target at a time");
    if (options->compile.standalone || rule->is_wanted)
        return MISUSE("a subcommand takes no --standalone or -MD");
    return EXIT_OK;
}

static Exit settle_bank_count(Options *options) {
    if (options->action != ACTION_RUN) return MISUSE("--banks is an option of `evtc run`");
    if (options->machine != ON_BEST && options->machine != ON_SIMULATOR)
        return MISUSE("--banks counts on the simulator, so it needs --on sim");
    options->machine = ON_SIMULATOR;
    return EXIT_OK;
}

Exit check_combination(Options *options) {
    if (is_packing(options->action)) return check_packing(options);
    if (!takes_input(options->action)) return EXIT_OK;
    if (!options->input) return MISUSE("no input file; see evtc --help");
    TRY(check_building(options));
    if (options->html && options->action != ACTION_EXPLAIN)
        return MISUSE("--html is an option of `evtc explain`");
    const bool checks = options->action == ACTION_RUN || options->action == ACTION_TUNE;
    if (options->has_coverage && !checks)
        return MISUSE("--check is an option of `evtc run` and `evtc tune`");
    if (options->has_coverage && options->machine == ON_REFERENCE)
        return MISUSE("--on reference runs no kernel, so it cannot take --check");
    if (options->trace) TRY(settle_tracing(options));
    if (options->banks) TRY(settle_bank_count(options));
    if (options->action == ACTION_TUNE) return check_tuning(options);
    if (options->action == ACTION_EXPLAIN) return check_explaining(options);
    const bool run_only = options->machine != ON_BEST || options->edited_cuda;
    if (run_only && options->action != ACTION_RUN)
        return MISUSE("--on and --cu are options of `evtc run`");
    if (options->edited_cuda && options->machine == ON_REFERENCE)
        return MISUSE("--on reference runs no CUDA, so it cannot take --cu");
    return EXIT_OK;
}

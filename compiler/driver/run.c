#include "driver/run.h"

#include "driver/bindings.h"
#include "driver/edits.h"
#include "driver/execute.h"
#include "driver/fit.h"
#include "driver/npy.h"
#include "driver/report.h"
#include "driver/translate.h"

#include <stdlib.h>

typedef struct {
    Arena *arena;
    const Options *options;
    Gpu gpu;
    Compilation compilation;
    Bindings bindings;
    Output *results[MAX_TENSORS]; /* by Tensor.index, for those that go to a file */
    Output *trace;                /* or NULL */
} Run;

/* Settles every destination before any work is done. The results get their bytes later. */
static Exit plan_outputs(Run *run, Outputs *results) {
    Arena *arena = run->arena;
    Outputs all = requested_outputs(arena, run->options, &run->compilation);
    EACH (tensor, run->compilation.chosen->graph->tensors) {
        const char *path = run->bindings.destinations[tensor->index];
        if (!path) continue;
        run->results[tensor->index] = MAKE(arena, Output, .path = path);
        PUSH(arena, all, run->results[tensor->index]);
        PUSH(arena, *results, run->results[tensor->index]);
    }
    if (run->options->trace) {
        run->trace = MAKE(arena, Output, .path = run->options->trace);
        PUSH(arena, all, run->trace);
        PUSH(arena, *results, run->trace);
    }
    Strings inputs = run->bindings.files_read;
    PUSH(arena, inputs, run->options->input);
    if (run->options->edited_cuda) PUSH(arena, inputs, run->options->edited_cuda);
    return check_destinations(arena, inputs, all);
}

static Exit find_cuda(const Run *run, Source *cuda) {
    const Options *options = run->options;
    if (options->edited_cuda)
        return read_source(run->arena, options->edited_cuda, MAX_CUDA_BYTES, cuda);
    const char *name = format(run->arena, "%s.cu", run->compilation.chosen->graph->name);
    *cuda = (Source){name, run->compilation.cuda, (int)strlen(run->compilation.cuda)};
    return EXIT_OK;
}

static Exit execute_traced(const Run *run, const Binary *binary, Execution *execution,
                           evt_contender *launch) {
    if (!binary->start_trace || !binary->start_trace()) return FAIL("cannot start a trace");
    const Exit status = execute(execution, binary, launch);
    char *json = binary->take_trace();
    if (!json) return FAIL("there is no memory for the trace");
    run->trace->length = strlen(json);
    run->trace->bytes = arena_copy(run->arena, json, run->trace->length);
    free(json);
    return status;
}

static Exit check_and_time(const Run *run, const Binary *binary, Execution *execution,
                           bool on_gpu) {
    const Problem *problem = &run->bindings.problem;
    evt_contender launch;
    TRY(place_problem(execution, 1));
    TRY(run->trace ? execute_traced(run, binary, execution, &launch)
                   : execute(execution, binary, &launch));
    if (run->compilation.strategies.count > 1 && binary->kernels_run)
        report_launches(run->arena, binary->kernels_run());
    TRY(report_verdicts(run->arena, problem, compare_outputs(run->arena, problem)));
    if (!on_gpu || problem_multiply_adds(problem) == 0) return EXIT_OK;
    TRY(binary_status(binary, binary->time(launch.launcher, launch.args[0], &launch.seconds)));
    report_time(problem, launch.seconds);
    return EXIT_OK;
}

static Exit run_and_check(const Run *run) {
    Arena *arena = run->arena;
    const Problem *problem = &run->bindings.problem;
    Source cuda;
    Toolchain toolchain;
    Binary binary;
    TRY(find_cuda(run, &cuda));
    TRY(find_toolchain(arena, run->options->machine, &run->gpu, run->options->compile.target,
                       &toolchain));
    if (run->options->edited_cuda && toolchain.machine != ON_GPU)
        TRY(check_ptx_definitions(&cuda, &run->compilation, &run->options->compile));
    report_start(arena, problem, toolchain.description);
    Build build = {&cuda};
    TRY(build_one(arena, &toolchain, &build));
    TRY(load_binary(&build, run->compilation.chosen, &binary));

    Execution *execution = begin_execution(arena, &binary, run->compilation.chosen, problem);
    const Exit status = check_and_time(run, &binary, execution, toolchain.machine == ON_GPU);
    end_execution(execution);
    return status;
}

static Exit compute(const Run *run) {
    if (run->options->machine != ON_REFERENCE) return run_and_check(run);
    report_start(run->arena, &run->bindings.problem, "the float64 reference");
    reference_run(run->arena, &run->bindings.problem);
    return EXIT_OK;
}

static void encode_results(const Run *run) {
    const Problem *problem = &run->bindings.problem;
    for (int i = 0; i < problem->graph->tensors.count; i++) {
        if (!run->results[i]) continue;
        const Text file = npy_encode(run->arena, &problem->arrays[i], &problem->sizes);
        run->results[i]->bytes = file.bytes;
        run->results[i]->length = file.length;
    }
}

static Exit compile_for_this_machine(Run *run) {
    Arena *arena = run->arena;
    Source *source = NEW(arena, Source, 1);
    TRY(read_source(arena, run->options->input, MAX_SOURCE_BYTES, source));
    Options *fitted = arena_copy(arena, run->options, sizeof *fitted);
    TRY(find_gpu(arena, fitted->machine, &run->gpu));
    fitted->compile.target = fit_to_gpu(arena, source, fitted, &run->gpu);
    run->options = fitted;
    return compile_and_report(arena, source, fitted, &run->compilation);
}

Exit run_command(Arena *arena, const Options *options) {
    Run run = {.arena = arena, .options = options};
    Outputs results = {0};
    TRY(compile_for_this_machine(&run));
    TRY(require_chosen(arena, &run.compilation, options));
    TRY(bind_arguments(arena, run.compilation.chosen->graph, options->assignments,
                       !run.gpu.obstacle, &run.bindings));
    TRY(plan_outputs(&run, &results));
    /* The CUDA is written first: it is most wanted when the run fails. */
    TRY(write_outputs(arena, requested_outputs(arena, options, &run.compilation)));
    TRY(compute(&run));
    encode_results(&run);
    return write_outputs(arena, results);
}

/* What `evtc run` tells the user. */
#include "driver/npy.h"
#include "driver/run/run.h"
#include "graph/counts.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

const char *problem_text(Arena *arena, const Problem *problem) {
    Text text = {.arena = arena};
    append(&text, "%s", problem->graph->name);
    EACH (dim, problem->graph->dims)
        append(&text, " %s=%" PRId64, dim->name, problem->sizes.along[dim->index]);
    return text_string(&text);
}

void report_start(Arena *arena, const Problem *problem, const char *machine) {
    printf("%s on %s\n", problem_text(arena, problem), machine);
    fflush(stdout);
}

void report_launches(Arena *arena, const char *const *names) {
    enum { MOST_IN_A_SENTENCE = 4, WIDTH = 100 };
    Strings launched = {0};
    while (*names) PUSH(arena, launched, *names++);
    if (launched.count <= MOST_IN_A_SENTENCE) {
        printf("launched %s; other sizes launch other kernels of the file\n",
               launched.count ? list_text(arena, launched, "and") : "nothing");
        return;
    }
    printf("launched these; other sizes launch other kernels of the file");
    for (int i = 0, column = WIDTH; i < launched.count; i++) {
        if (column + (int)strlen(launched.items[i]) + (int)strlen(" ,") > WIDTH)
            column = printf("\n ") - 1;
        column += printf(" %s%s", launched.items[i], i + 1 < launched.count ? "," : "");
    }
    printf("\n");
}

void report_costs(int launches, size_t workspace_bytes) {
    printf("%d launch%s, %zu bytes of workspace\n", launches, launches == 1 ? "" : "es",
           workspace_bytes);
}

static const char *element_text(Arena *arena, const Tensor *tensor, const Point *at) {
    if (tensor->rank == 0) return tensor->name;
    Text text = {.arena = arena};
    for (int i = 0; i < tensor->rank; i++)
        append(&text, "%s%s=%" PRId64, i ? ", " : "", tensor->dims[i]->name,
               at->along[tensor->dims[i]->index]);
    return format(arena, "%s[%s]", tensor->name, text_string(&text));
}

static const char *found_text(Arena *arena, const Array *array, const Point *at) {
    const bool poison = is_poison(array_element(array, at), dtype_bytes(array->tensor->dtype));
    return format(arena, "%s%s", number_text(arena, array_get(array, at)),
                  poison ? " (perhaps never written)" : "");
}

static const char *choices_text(Arena *arena, const Choices *choices) {
    enum { MOST_LISTED = 8 };
    const int count = min_int(choices->count, MOST_LISTED);
    Text text = {.arena = arena};
    for (int i = 0; i < count; i++) {
        const bool cut = i == count - 1 && count < choices->count;
        append_listed(&text, cut ? "a later near-tie" : number_text(arena, choices->values[i]), i,
                      count, "or");
    }
    return text_string(&text);
}

static const char *expected_text(Arena *arena, const Estimate *expected) {
    if (expected->only)
        return format(arena, "%s (%s would do)", number_text(arena, expected->truth),
                      choices_text(arena, expected->only));
    if (expected->low == expected->high && expected->low != expected->truth)
        return format(arena, "%s (%s in float64)", number_text(arena, expected->low),
                      number_text(arena, expected->truth));
    if (expected->low >= expected->high) return number_text(arena, expected->truth);
    return format(arena, "%s (from %s to %s would do)", number_text(arena, expected->truth),
                  number_text(arena, expected->low), number_text(arena, expected->high));
}

static Exit report_wrong(Arena *arena, const Array *array, const Verdict *verdict) {
    const Witness *wrong = &verdict->first_wrong;
    return FAIL("%s is wrong in %" PRId64 " of %" PRId64 " elements checked\n"
                "  %s is %s, and should be %s",
                array->tensor->name, verdict->wrong, verdict->checked,
                element_text(arena, array->tensor, &wrong->at),
                found_text(arena, array, &wrong->at), expected_text(arena, &wrong->expected));
}

static int64_t elements_of(const Problem *problem, const Tensor *tensor) {
    return (int64_t)point_count(tensor_dims(tensor), &problem->sizes);
}

static Exit report_doubt(Arena *arena, const Array *array, const Verdict *verdict) {
    const Tensor *tensor = array->tensor;
    static const char skip[] = "--check=none skips the check";
    if (verdict->doubt == DOUBT_TOO_LARGE)
        return FAIL("%s was NOT checked: the reference would take about %.0f minutes\n"
                    "  Try smaller sizes. --check=full checks it all the same, and %s.",
                    tensor->name, ceil(verdict->seconds / 60), skip);
    const Point *at = &verdict->in_doubt.at;
    const bool has_run = !is_poison(array_element(array, at), dtype_bytes(tensor->dtype));
    const char *found = has_run ? format(arena, " is %s, and", found_text(arena, array, at)) : "";
    const bool too_wide = verdict->doubt == DOUBT_TOO_WIDE;
    return FAIL("%s was NOT checked: in %" PRId64 " of %" PRId64 " elements, the reference %s\n"
                "  %s%s should be %s\n"
                "  Try %s. %s.",
                tensor->name, verdict->doubtful, verdict->checked,
                too_wide ? "allows too much to mean anything" : "is NaN or has overflowed",
                element_text(arena, tensor, at), found,
                expected_text(arena, &verdict->in_doubt.expected),
                too_wide ? "a smaller K, or inputs that cancel less or are small whole numbers"
                         : "inputs that keep it finite",
                skip);
}

static Exit report_failure(Arena *arena, const Problem *problem, const Tensor *tensor,
                           const Verdict *verdict) {
    if (verdict->clashes)
        return FAIL("%s is given more than one value for an element\n  the indices name %s twice, "
                    "which is a race",
                    tensor->name, element_text(arena, tensor, &verdict->first_clash));
    if (verdict->wrong) return report_wrong(arena, &problem->arrays[tensor->index], verdict);
    if (!verdict->unwritten) return report_doubt(arena, &problem->arrays[tensor->index], verdict);
    return FAIL("%s is wrong in %" PRId64 " of %" PRId64 " elements\n  %s was never written",
                tensor->name, verdict->unwritten, elements_of(problem, tensor),
                element_text(arena, tensor, &verdict->first_unwritten));
}

Exit report_failures(Arena *arena, const Problem *problem, const Verdict *verdicts) {
    Exit status = EXIT_OK;
    const Tensors tensors = all_tensors(problem->graph);
    EACH (tensor, tensors)
        if (!verdict_passes(&verdicts[tensor->index]))
            status = report_failure(arena, problem, tensor, &verdicts[tensor->index]);
    return status;
}

static bool has_random_input(const Problem *problem) {
    EACH (tensor, problem->graph->tensors)
        if (problem->drawn[tensor->index]) return true;
    return false;
}

static void report_right(const Problem *problem, const Tensor *tensor, const Verdict *verdict) {
    const int64_t total = elements_of(problem, tensor);
    printf("%s%s agrees with the float64 reference: ", tensor->cut ? "the cut " : "", tensor->name);
    if (total == 1)
        printf("its one element");
    else if (verdict->checked == total)
        printf("all %" PRId64 " elements", total);
    else
        printf("a sample of %" PRId64 " of %" PRId64 " elements", verdict->checked, total);
    printf(", largest difference %.3g\n", verdict->largest_difference);
    if (verdict->checked > 1 && !verdict->varies && has_random_input(problem))
        printf("  That shows little: with these inputs, each of them is %Lg.\n", verdict->first);
}

void report_passes(const Problem *problem, const Verdict *verdicts, Coverage coverage) {
    EACH (tensor, problem->graph->cuts)
        if (coverage != CHECK_NONE && !problem->decoded[tensor->index] && !tensor->stays_on_chip &&
            verdict_passes(&verdicts[tensor->index]))
            report_right(problem, tensor, &verdicts[tensor->index]);
    EACH (tensor, problem->graph->tensors) {
        if (tensor->use != EVT_OUTPUT || !verdict_passes(&verdicts[tensor->index])) continue;
        if (coverage == CHECK_NONE)
            printf("%s was written, but not checked, as --check=none asks\n", tensor->name);
        else
            report_right(problem, tensor, &verdicts[tensor->index]);
    }
}

/* An index reaches only part of a table. */
static double share_reached(const Problem *problem, const Tensor *tensor) {
    double reached = 0;
    EACH (node, problem->graph->nodes)
        if (node->tensor == tensor)
            reached += count_reached(problem->graph, node, problem->sizes.along);
    return fmin(reached / (double)elements_of(problem, tensor), 1);
}

void report_time(const Problem *problem, double seconds) {
    const double operations = 2 * problem_multiply_adds(problem);
    double bytes = 0;
    EACH (tensor, problem->graph->tensors)
        bytes += share_reached(problem, tensor) * (double)problem->arrays[tensor->index].bytes /
                 least_alignment(tensor->dtype);
    printf("%.1f us, %.1f %s\n", seconds * 1e6,
           (operations > 0 ? operations / 1e12 : bytes / 1e9) / seconds,
           operations > 0 ? "TFLOP/s" : "GB/s");
}

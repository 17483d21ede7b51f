#include "driver/report.h"

#include "driver/strings.h"

#include <inttypes.h>
#include <stdio.h>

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
    Strings launched = {0};
    while (*names) PUSH(arena, launched, *names++);
    printf("launched %s; other sizes launch other kernels of the file\n",
           launched.count ? listed(arena, launched) : "nothing");
}

static const char *element_text(Arena *arena, const Tensor *tensor, const Point *at) {
    if (tensor->rank == 0) return tensor->name;
    Text text = {.arena = arena};
    for (int i = 0; i < tensor->rank; i++)
        append(&text, "%s%s=%" PRId64, i ? ", " : "", tensor->dims[i]->name,
               at->along[tensor->dims[i]->index]);
    return format(arena, "%s[%s]", tensor->name, text_string(&text));
}

/* An i64 needs all its digits. */
static const char *number_text(Arena *arena, Number value) {
    return format(arena, value == dtype_round(EVT_I64, value) ? "%.0Lf" : "%.10Lg", value);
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
    if (expected->low >= expected->high) return number_text(arena, expected->truth);
    return format(arena, "%s (from %s to %s would do)", number_text(arena, expected->truth),
                  number_text(arena, expected->low), number_text(arena, expected->high));
}

Exit report_wrong(Arena *arena, const Array *array, const Verdict *verdict) {
    return FAIL("%s is wrong in %" PRId64 " of %" PRId64 " elements checked\n"
                "  %s is %s, and should be %s",
                array->tensor->name, verdict->wrong, verdict->checked,
                element_text(arena, array->tensor, &verdict->at),
                found_text(arena, array, &verdict->at), expected_text(arena, &verdict->expected));
}

static void report_right(const Problem *problem, const Tensor *tensor, const Verdict *verdict) {
    const int64_t total = (int64_t)point_count(tensor_dims(tensor), &problem->sizes);
    printf("%s agrees with the float64 reference: ", tensor->name);
    if (total == 1)
        printf("its one element");
    else if (verdict->checked == total)
        printf("all %" PRId64 " elements", total);
    else
        printf("a sample of %" PRId64 " of %" PRId64 " elements", verdict->checked, total);
    printf(", largest difference %.3g\n", verdict->largest_difference);
}

Exit report_verdicts(Arena *arena, const Problem *problem, const Verdict *verdicts) {
    Exit status = EXIT_OK;
    EACH (tensor, problem->graph->tensors) {
        if (tensor->use != EVT_OUTPUT) continue;
        const Verdict *verdict = &verdicts[tensor->index];
        if (verdict->wrong)
            status = report_wrong(arena, &problem->arrays[tensor->index], verdict);
        else if (verdict->too_large)
            printf("%s was NOT checked: it reduces too much for the float64 reference; try smaller "
                   "sizes\n",
                   tensor->name);
        else
            report_right(problem, tensor, verdict);
    }
    return status;
}

void report_time(const Problem *problem, double seconds) {
    const double operations = 2 * problem_multiply_adds(problem);
    printf("%.1f us, %.1f TFLOP/s\n", seconds * 1e6, operations / seconds / 1e12);
}

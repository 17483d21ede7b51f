/* Bytes and launches, fused against unfused, and the least time that each could take. */
#include "explain/explainer.h"
#include <math.h>

Demand *add_demand(const Explainer *e, Demands *all, const char *name) {
    PUSH(e->arena, *all, MAKE(e->arena, Demand, name));
    return LAST(*all);
}

/* The rate doubles as operands get half as wide. */
void add_product(const Explainer *e, Demand *demand, const Node *product, DimSet dims) {
    const double flop = product_flop(e, product, dims);
    demand->flop += flop;
    demand->multiplying +=
        flop / (DENSE_16_BIT_FLOPS * 2 / dtype_bytes(multiplied_dtype(product, 0)) *
                product_compression(product));
}

/* ---- Fused ---- */

/* With `only`, those of that array. */
static double bytes_in(const Explainer *e, Flows flows, const Array *only) {
    double bytes = 0;
    EACH (flow, flows)
        if (!only || flow->array == only) bytes += flow_bytes(e, flow);
    return bytes;
}

/* A launch that has nothing to write is skipped. One that scatters cannot know that beforehand. */
static bool is_skipped(const Explainer *e, const Start *start) {
    EACH (flow, start->writes)
        EACH (access, flow->accesses)
            if (access->picks.indexed && point_count(access->dims, e->sizes) > 0) return false;
    return bytes_in(e, start->writes, NULL) == 0;
}

static void add_bytes(const Explainer *e, Demand *demand, const Start *start, const Array *only) {
    if (is_skipped(e, start)) return;
    demand->read += bytes_in(e, start->reads, only);
    demand->written += bytes_in(e, start->writes, only);
}

static Demands demands_of_arrays(const Explainer *e) {
    Demands all = {0};
    Demand *tables = NULL;
    EACH (array, e->arrays) {
        const bool is_table = is_sorting_table(e, array);
        if (is_table && !tables) tables = add_demand(e, &all, SORTING_TABLES);
        Demand *demand = is_table ? tables : add_demand(e, &all, array->name);
        EACH (start, array->writers) add_bytes(e, demand, start, array);
        EACH (start, array->readers) add_bytes(e, demand, start, array);
    }
    return all;
}

static DimSet without_share(const Plan *plan) {
    const Dim *split = plan->loops.items[0]->split;
    return plan->gemm->dims & ~(split ? dim_bit(split) : 0);
}

Demands demands_of_launches(const Explainer *e) {
    Demands all = {0};
    EACH (start, e->starts) {
        Demand *demand = add_demand(e, &all, start->kernel->symbol->name);
        add_bytes(e, demand, start, NULL);
        if (!start->plan) continue;
        EACH (product, start->plan->gemm->products)
            add_product(e, demand, product, without_share(start->plan));
        const Chain *chain = start->plan->gemm->chain;
        if (chain)
            EACH (inner, chain->inner) add_product(e, demand, inner, inner->dims);
    }
    return all;
}

/* ---- The roofline ---- */

double bytes_moved(const Demand *demand) {
    return demand->read + demand->written;
}

static double moving(const Demand *demand) {
    return bytes_moved(demand) / BYTES_PER_SECOND;
}

double least_time(const Demand *launch) {
    return fmax(launch->multiplying, moving(launch));
}

bool is_compute_bound(const Demand *launch) {
    return launch->multiplying > moving(launch);
}

static const char *limit_text(bool multiplies) {
    return multiplies ? "the tensor cores" : "memory";
}

double sum_of_least_times(Demands launches) {
    double seconds = 0;
    EACH (launch, launches) seconds += least_time(launch);
    return seconds;
}

const Demand *total_of(const Explainer *e, Demands parts) {
    Demand *total = MAKE(e->arena, Demand, "in all");
    EACH (part, parts) {
        total->read += part->read;
        total->written += part->written;
        total->flop += part->flop;
    }
    return total;
}

static Row *add_bytes_row(const Explainer *e, const Demand *demand) {
    return ROW(e->doc, demand->name, count_text(e->arena, demand->read),
               count_text(e->arena, demand->written));
}

static bool has_indices(const Graph *graph) {
    EACH (node, graph->nodes)
        if (node->nesting) return true;
    return false;
}

static void explain_fused(const Explainer *e) {
    const Demands arrays = demands_of_arrays(e);
    say(e->doc,
        "Fused, each tensor crosses between the chip and its memory once%s, if the L2 cache "
        "serves whatever needs it again.",
        e->starts.count > 1 ? " for each launch that uses it" : "");
    if (has_indices(e->variant->graph))
        go_on(e->doc, "Where an index picks, only the elements that it reaches count, as many as "
                      "it can: one that repeats itself reaches fewer.");
    if (e->variant->graph->sorted.count) go_on(e->doc, "Padding is left out.");
    TABLE(e->doc, {"array", STYLE_CODE}, {"bytes read", STYLE_NUMBER},
          {"bytes written", STYLE_NUMBER});
    EACH (array, arrays)
        if (bytes_moved(array) > 0) add_bytes_row(e, array);
    add_bytes_row(e, total_of(e, arrays));
}

static void explain_unfused(const Explainer *e, Demands operations) {
    say(e->doc,
        "Unfused, as in eager PyTorch, each operation is a launch that writes its result to "
        "memory for the next to read. A float result is as wide as its widest operand, and "
        "at least 16 bits.");
    bool sorts = false;
    EACH (sorted, e->variant->graph->sorted) sorts |= sorted->row != NULL;
    if (sorts)
        go_on(e->doc, "A matmul by group is one launch, as `grouped_mm` is, and takes its rows in "
                      "sorted order.");
    TABLE(e->doc, {"operation", STYLE_CODE}, {"bytes read", STYLE_NUMBER},
          {"bytes written", STYLE_NUMBER}, {"least time", STYLE_NUMBER});
    EACH (operation, operations)
        add_bytes_row(e, operation)->cells[3] = time_text(e->arena, least_time(operation));
    add_bytes_row(e, total_of(e, operations))->cells[3] =
        time_text(e->arena, sum_of_least_times(operations));
}

static const char *moving_text(Arena *arena, const Demand *launch) {
    return format(arena, "memory        %s / %s = %s", with_prefix(arena, bytes_moved(launch), "B"),
                  with_prefix(arena, BYTES_PER_SECOND, "B/s"), time_text(arena, moving(launch)));
}

static void explain_memory_bound(const Explainer *e, const Demand *launch) {
    say(e->doc, "With no matmul, there is little arithmetic for each byte. At an H100 SXM's peak "
                "rate, the bytes take:");
    show_code(e->doc, moving_text(e->arena, launch));
    say(e->doc, "So the bound is %s, set by memory.", time_text(e->arena, least_time(launch)));
}

static void explain_bound(const Explainer *e, const Demand *launch) {
    Arena *arena = e->arena;
    const double rate = launch->flop / launch->multiplying;
    say(e->doc,
        "A kernel can be no faster than its arithmetic or its bytes allow. At an H100 SXM's "
        "peak rates, those take:");
    show_code(e->doc,
              format(arena, "tensor cores  %s / %s = %s\n%s",
                     with_prefix(arena, launch->flop, "FLOP"), with_prefix(arena, rate, "FLOP/s"),
                     time_text(arena, launch->multiplying), moving_text(arena, launch)));
    say(e->doc, "The two overlap, so the bound is %s, set by %s.",
        time_text(arena, least_time(launch)), limit_text(is_compute_bound(launch)));
    go_on(e->doc,
          "The kernel's arithmetic intensity is %.1f FLOP for each byte, and the two would balance "
          "at %.0f.",
          launch->flop / bytes_moved(launch), rate / BYTES_PER_SECOND);
}

static void explain_bounds(const Explainer *e, Demands launches) {
    Arena *arena = e->arena;
    const double seconds = sum_of_least_times(launches);
    double multiplying = 0;
    say(e->doc, "A launch can be no faster than its bytes allow, at an H100 SXM's %s.",
        with_prefix(arena, BYTES_PER_SECOND, "B/s"));
    if (e->variant->plans.count)
        go_on(e->doc, "Nor can it outrun the tensor cores, at %s for 16 bits. The two overlap.",
              with_prefix(arena, DENSE_16_BIT_FLOPS, "FLOP/s"));
    TABLE(e->doc, {"kernel", STYLE_CODE}, {"arithmetic", STYLE_NUMBER}, {"bytes", STYLE_NUMBER},
          {"least time", STYLE_NUMBER}, {"limit"});
    EACH (launch, launches) {
        const bool multiplies = is_compute_bound(launch);
        ROW(e->doc, launch->name,
            launch->flop > 0 ? with_prefix(arena, launch->flop, "FLOP") : NULL,
            with_prefix(arena, bytes_moved(launch), "B"), time_text(arena, least_time(launch)),
            limit_text(multiplies));
        if (multiplies) multiplying += least_time(launch);
    }
    say(e->doc, "One launch follows another, so the bound is their sum, %s, %sset by %s.",
        time_text(arena, seconds), multiplying > 0 && multiplying < seconds ? "mostly " : "",
        limit_text(multiplying > seconds / 2));
}

static void add_summary(const Explainer *e, const char *name, Demands launches) {
    ROW(e->doc, name, count_text(e->arena, launches.count),
        with_prefix(e->arena, bytes_moved(total_of(e, launches)), "B"),
        time_text(e->arena, sum_of_least_times(launches)));
}

void explain_roofline(const Explainer *e) {
    const Demands launches = demands_of_launches(e), operations = demands_of_operations(e);
    const bool has_products = e->variant->plans.count;
    heading(e->doc, "The bytes");
    explain_fused(e);
    explain_unfused(e, operations);

    heading(e->doc, "The roofline");
    double work = 0;
    EACH (launch, launches) work += has_products ? launch->flop : bytes_moved(launch);
    if (!launches.items || work == 0) {
        say(e->doc, "At these sizes there is nothing to %s.", has_products ? "multiply" : "move");
        return;
    }
    show_picture(e->doc, PICTURE_ROOFLINE, NULL);
    if (launches.count > 1)
        explain_bounds(e, launches);
    else
        (has_products ? explain_bound : explain_memory_bound)(e, launches.items[0]);
    TABLE(e->doc, {""}, {"launches", STYLE_NUMBER}, {"bytes", STYLE_NUMBER},
          {"least time", STYLE_NUMBER});
    add_summary(e, "fused", launches);
    add_summary(e, "unfused", operations);
    say(e->doc, "The unfused bound is %.2f times the fused one.",
        sum_of_least_times(operations) / sum_of_least_times(launches));
    go_on(e->doc,
          "Neither is a forecast. They leave out idle SMs, %s arithmetic and the "
          "few microseconds of a launch, and tensors that fit in the L2 cache may never "
          "reach memory.",
          has_decoding(e->variant->graph) ? "the decoding's and the epilogue's"
          : has_products                  ? "the epilogue's"
                                          : "the threads'");
}

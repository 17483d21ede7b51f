/* Bytes and launches, fused against unfused, and the least time that each could take. */
#include "explain/explainer.h"
#include <math.h>

enum { LEAST_FLOAT_BYTES = 2 };

/* The least that must cross between the chip and its memory. */
typedef struct {
    const char *name;
    double read, written; /* bytes */
    Nodes products;
} Traffic;

typedef VEC(Traffic *) Traffics;

static double stored_bytes(const Tensor *tensor, DimSet dims, const Point *sizes) {
    const double each =
        tensor->sparse ? dtype_bytes(tensor->dtype) / 2.0 + (double)METADATA_BYTES / METADATA_SUM
                       : dtype_bytes(tensor->dtype);
    return tensor->by_value ? 0 : each * point_count(dims, sizes);
}

/* ---- Fused ---- */

/* An input of which only some picks are used is read only in part. */
static Traffic tensor_traffic(const Explainer *e, const Tensor *tensor) {
    double bytes = 0;
    EACH (node, e->written->nodes)
        if (node->tensor == tensor) bytes += stored_bytes(tensor, node->dims, e->sizes);
    bytes = fmin(bytes, stored_bytes(tensor, tensor_dims(tensor), e->sizes));
    const bool is_output = tensor->use == EVT_OUTPUT;
    return (Traffic){tensor->name, is_output ? 0 : bytes, is_output ? bytes : 0};
}

static Traffic temporary_traffic(const Explainer *e, const Temporary *temporary) {
    const Node *reduction = temporary->node;
    const double bytes = value_at(e, e->variant->graph, temporary_bytes(e->variant, temporary));
    return (Traffic){
        format(e->arena, "%s%s", temporary->partial ? "parts of " : "", quote(e, reduction->span)),
        bytes, bytes};
}

static void add_traffic(Arena *arena, Traffics *all, Traffic traffic) {
    if (traffic.read + traffic.written > 0)
        PUSH(arena, *all, arena_copy(arena, &traffic, sizeof traffic));
}

/* For each tensor and each array of the workspace. */
static Traffics fused_traffic(const Explainer *e) {
    Traffics all = {0};
    EACH (tensor, e->written->tensors) add_traffic(e->arena, &all, tensor_traffic(e, tensor));
    EACH (temporary, e->variant->placement->temporaries)
        add_traffic(e->arena, &all, temporary_traffic(e, temporary));
    return all;
}

/* ---- Unfused ---- */

typedef struct {
    const Node *first;
    Nodes reads, writes, products;
} Operation;

/* What becomes of a node if each operation is a kernel. */
typedef struct {
    Operation *operation; /* that computes it, or NULL if it is given, or known to the host */
    int width;            /* of an element in memory */
    bool is_output;
} Fate;

typedef struct {
    const Explainer *e;
    Fate *fates; /* by Node.id */
    Map by_span;
    VEC(Operation *) operations;
} Eager;

static const Node *unwidened(const Node *node) {
    return node->type == NODE_WIDEN ? unwidened(node->args[0]) : node;
}

static bool is_in_memory(const Eager *eager, const Node *node) {
    return eager->fates[node->id].operation || (node->tensor && !node->tensor->by_value);
}

/* As in PyTorch, a number is as wide as the widest of those that it is made from, scalars aside. */
static int width_of(const Eager *eager, const Node *node) {
    if (node->tensor) return dtype_bytes(node->tensor->dtype);
    if (node->type == NODE_CAST) return dtype_bytes(node->dtype);
    if (node->kind == KIND_BOOL) return 1;
    int width = node->kind == KIND_FLOAT ? LEAST_FLOAT_BYTES : kind_bytes(KIND_INT);
    for (int i = 0; i < node->arity; i++)
        if (node->args[i]->dims && node->args[i]->kind == node->kind)
            width = max_int(width, eager->fates[node->args[i]->id].width);
    return width;
}

/* The nodes that a built-in function or a pick comes to all have one place in the source. */
static Operation *operation_of(Eager *eager, const Node *node) {
    const Span key[] = {node->span, node->statement};
    void **slot = map_slot(&eager->by_span, key, sizeof key);
    if (!*slot) {
        *slot = MAKE(eager->e->arena, Operation, node);
        PUSH(eager->e->arena, eager->operations, *slot);
    }
    return *slot;
}

static void add_once(const Eager *eager, Nodes *nodes, const Node *node) {
    if (!contains_node(*nodes, node)) PUSH(eager->e->arena, *nodes, node);
}

/* The operation that makes a value writes it straight to the first output that takes it. */
static bool takes_over(const Eager *eager, const Node *store) {
    const Node *value = unwidened(store->args[0]);
    Fate *fate = &eager->fates[value->id];
    if (!fate->operation || fate->is_output || value->dims != store->dims) return false;
    fate->is_output = true;
    fate->width = dtype_bytes(store->tensor->dtype);
    add_once(eager, &fate->operation->writes, value);
    return true;
}

static void hand_over(const Eager *eager, const Node *value, Operation *reader) {
    Operation *writer = eager->fates[value->id].operation;
    if (!is_in_memory(eager, value) || writer == reader) return;
    add_once(eager, &reader->reads, value);
    if (writer) add_once(eager, &writer->writes, value);
}

static void decide_fate(Eager *eager, const Node *node) {
    bool needs_gpu = node->dims || node->type == NODE_STORE;
    for (int i = 0; i < node->arity; i++)
        needs_gpu |= is_in_memory(eager, unwidened(node->args[i]));
    eager->fates[node->id].width = width_of(eager, node);
    if (!node->arity || node->type == NODE_WIDEN || !needs_gpu) return;
    if (node->type == NODE_STORE && takes_over(eager, node)) return;
    Operation *operation = eager->fates[node->id].operation = operation_of(eager, node);
    for (int i = 0; i < node->arity; i++) hand_over(eager, unwidened(node->args[i]), operation);
    if (node->type == NODE_STORE) add_once(eager, &operation->writes, node);
    if (node->type == NODE_PRODUCT) add_once(eager, &operation->products, node);
}

static double bytes_of(const Eager *eager, Nodes values) {
    const Point *sizes = eager->e->sizes;
    const Nodes wholes = without_picks(eager->e->arena, values);
    double bytes = 0;
    EACH (node, wholes)
        bytes += node->tensor ? stored_bytes(node->tensor, node->dims, sizes)
                              : eager->fates[node->id].width * point_count(node->dims, sizes);
    return bytes;
}

/* For each operation of the source, as if it were a kernel of its own. */
static Traffics unfused_traffic(const Explainer *e) {
    Eager eager = {e, NEW(e->arena, Fate, (size_t)e->written->nodes.count), {.arena = e->arena}};
    Traffics all = {0};
    EACH (node, e->written->nodes) decide_fate(&eager, node);
    EACH (operation, eager.operations)
        PUSH(e->arena, all,
             MAKE(e->arena, Traffic, quote(e, operation->first->span),
                  bytes_of(&eager, operation->reads), bytes_of(&eager, operation->writes),
                  without_picks(e->arena, operation->products)));
    return all;
}

/* ---- The roofline ---- */

/* An H100 SXM's peaks, as NVIDIA gives them. */
static const double DENSE_16_BIT_FLOPS = 989.4e12, BYTES_PER_SECOND = 3.35e12;

/* The rate doubles as operands get half as wide, and again with a sparse one. */
static double peak_flops(const Node *product) {
    const Tensor *left = product->args[0]->tensor, *right = product->args[1]->tensor;
    return DENSE_16_BIT_FLOPS * 2 / dtype_bytes(left->dtype) *
           (left->sparse || right->sparse ? 2 : 1);
}

typedef struct {
    double flop, bytes;
    double multiplying, moving; /* seconds */
} Demand;

static Demand demand_of(const Explainer *e, const Traffic *traffic) {
    Demand work = {.bytes = traffic->read + traffic->written};
    work.moving = work.bytes / BYTES_PER_SECOND;
    EACH (product, traffic->products) {
        work.flop += product_flop(product, e->sizes);
        work.multiplying += product_flop(product, e->sizes) / peak_flops(product);
    }
    return work;
}

static double bound(Demand work) {
    return fmax(work.multiplying, work.moving);
}

static Traffic total_of(const Explainer *e, Traffics parts) {
    Traffic total = {"in all", .products = written_products(e)};
    EACH (part, parts) {
        total.read += part->read;
        total.written += part->written;
    }
    return total;
}

static Row *add_traffic_row(const Explainer *e, const Traffic *traffic) {
    return ROW(e->doc, traffic->name, count_text(e->arena, traffic->read),
               count_text(e->arena, traffic->written));
}

static Demand explain_fused(const Explainer *e) {
    const Traffics parts = fused_traffic(e);
    const Traffic total = total_of(e, parts);
    say(e->doc, "Fused, each tensor crosses between the chip and its memory once, if the L2 cache "
                "serves the tiles that need it again.");
    TABLE(e->doc, {"array", STYLE_CODE}, {"bytes read", STYLE_NUMBER},
          {"bytes written", STYLE_NUMBER});
    EACH (part, parts) add_traffic_row(e, part);
    add_traffic_row(e, &total);
    return demand_of(e, &total);
}

/* Returns the least time for them all. */
static double explain_unfused(const Explainer *e, Traffics operations) {
    const Traffic total = total_of(e, operations);
    double seconds = 0;
    say(e->doc,
        "Unfused, as in eager PyTorch, each operation is a launch that writes its result to "
        "memory for the next to read. A float result is as wide as its widest operand, and "
        "at least 16 bits.");
    TABLE(e->doc, {"operation", STYLE_CODE}, {"bytes read", STYLE_NUMBER},
          {"bytes written", STYLE_NUMBER}, {"least time", STYLE_NUMBER});
    EACH (operation, operations) {
        add_traffic_row(e, operation)->cells[3] =
            time_text(e->arena, bound(demand_of(e, operation)));
        seconds += bound(demand_of(e, operation));
    }
    add_traffic_row(e, &total)->cells[3] = time_text(e->arena, seconds);
    return seconds;
}

static void explain_bound(const Explainer *e, Demand work) {
    Arena *arena = e->arena;
    const double rate = work.flop / work.multiplying;
    say(e->doc,
        "A kernel can be no faster than its arithmetic or its bytes allow. At an H100 SXM's "
        "peak rates, those take:");
    show_code(e->doc,
              format(arena, "tensor cores  %s / %s = %s\nmemory        %s / %s = %s",
                     with_prefix(arena, work.flop, "FLOP"), with_prefix(arena, rate, "FLOP/s"),
                     time_text(arena, work.multiplying), with_prefix(arena, work.bytes, "B"),
                     with_prefix(arena, BYTES_PER_SECOND, "B/s"), time_text(arena, work.moving)));
    say(e->doc, "The two overlap, so the bound is %s, set by %s.", time_text(arena, bound(work)),
        work.multiplying > work.moving ? "the tensor cores" : "memory");
    go_on(e->doc, "The kernel does %.1f FLOP for each byte, and the two would balance at %.0f.",
          work.flop / work.bytes, rate / BYTES_PER_SECOND);
}

void explain_roofline(const Explainer *e) {
    Arena *arena = e->arena;
    heading(e->doc, "The bytes");
    const Demand fused = explain_fused(e);
    const Traffics operations = unfused_traffic(e);
    const double seconds = explain_unfused(e, operations);
    const Traffic unfused = total_of(e, operations);

    heading(e->doc, "The roofline");
    if (fused.flop == 0) {
        say(e->doc, "At these sizes there is nothing to multiply.");
        return;
    }
    explain_bound(e, fused);
    TABLE(e->doc, {""}, {"launches", STYLE_NUMBER}, {"bytes", STYLE_NUMBER},
          {"least time", STYLE_NUMBER});
    ROW(e->doc, "fused", count_text(arena, e->starts.count), with_prefix(arena, fused.bytes, "B"),
        time_text(arena, bound(fused)));
    ROW(e->doc, "unfused", count_text(arena, operations.count),
        with_prefix(arena, unfused.read + unfused.written, "B"), time_text(arena, seconds));
    say(e->doc, "The unfused bound is %.2f times the fused one.", seconds / bound(fused));
    go_on(e->doc,
          "Neither is a forecast. They leave out idle SMs, the epilogue's arithmetic and the "
          "few microseconds of a launch, and tensors that fit in the L2 cache may never "
          "reach memory.");
}

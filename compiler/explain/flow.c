/* What each launch reads from memory, and writes there. */
#include "explain/explainer.h"
#include <math.h>

double reached_bytes(const Explainer *e, const Node *access) {
    return bytes_per_place(access->tensor) *
           count_reached(e->variant->graph, access, e->sizes->along);
}

/* Of a reduction's results or parts, but for those of padding. */
static double reduced_bytes(const Explainer *e, const Temporary *temporary) {
    const Graph *graph = e->variant->graph;
    const DimSet dims = temporary->node->dims;
    const double bytes = value_at(e, graph, temporary_bytes(e->launched, temporary));
    if (bytes == 0 || !sorted_among(graph, dims)) return bytes;
    return bytes / point_count(dims & ~implied_dims(graph), e->sizes) *
           count_wanted(graph, dims, e->sizes->along);
}

/* A tensor of which only some picks are used is moved only in part. */
double flow_bytes(const Explainer *e, const Flow *flow) {
    const Tensor *tensor = flow->array->tensor;
    if (!tensor) return reduced_bytes(e, flow->array->temporary);
    double bytes = 0;
    EACH (access, flow->accesses) bytes += reached_bytes(e, access);
    return fmin(bytes, bytes_per_place(tensor) *
                           count_wanted(e->variant->graph, tensor_dims(tensor), e->sizes->along));
}

/* ---- The arrays ---- */

static bool is_taken(const Explainer *e, const char *name) {
    EACH (array, e->arrays)
        if (same(array->name, name)) return true;
    return false;
}

static void add_reduced(Explainer *e, const Temporary *temporary) {
    const Node *node = temporary->node;
    const char *wish =
        format(e->arena, "%s_%s", node->name ? node->name : reduction_name(node->reduction),
               temporary->partial ? "parts" : "results");
    const char *name = wish, *type = node_type_text(e->variant->graph, node);
    for (int number = 2; is_taken(e, name); number++) name = format(e->arena, "%s%d", wish, number);
    if (temporary->partial) type = format(e->arena, "%s in parts", type);
    PUSH(e->arena, e->arrays, MAKE(e->arena, Array, name, type, NULL, temporary));
}

/* The tensors come first, by Tensor.index. */
static void list_arrays(Explainer *e) {
    const Placement *placement = e->variant->placement;
    const Tensors tensors = all_tensors(placement->graph);
    EACH (tensor, tensors)
        PUSH(e->arena, e->arrays,
             MAKE(e->arena, Array, tensor->name, tensor_type_text(e->arena, tensor), tensor,
                  placement->cuts[tensor->index]));
    EACH (node, placement->graph->nodes) {
        const NodePlace *place = &placement->nodes[node->id];
        if (place->partials) add_reduced(e, place->partials);
        if (place->results) add_reduced(e, place->results);
    }
}

/* NULL for what never reaches memory. */
static Array *array_of(const Explainer *e, const Node *access, bool in_parts) {
    if (access->tensor)
        return access->tensor->by_value ? NULL : e->arrays.items[access->tensor->index];
    const NodePlace *place = &e->variant->placement->nodes[access->id];
    const Temporary *temporary = in_parts ? place->partials : place->results;
    EACH (array, e->arrays)
        if (temporary && array->temporary == temporary) return array;
    return NULL;
}

/* ---- The launches ---- */

static void add_flow(const Explainer *e, Start *start, bool writes, const Node *access,
                     bool in_parts) {
    Array *array = array_of(e, access, in_parts);
    if (!array) return;
    Flows *flows = writes ? &start->writes : &start->reads;
    Starts *starts = writes ? &array->writers : &array->readers;
    if (!starts->count || LAST(*starts) != start) {
        PUSH(e->arena, *starts, start);
        PUSH(e->arena, *flows, MAKE(e->arena, Flow, array));
    }
    EACH (flow, *flows)
        if (flow->array == array && !contains_node(flow->accesses, access))
            PUSH(e->arena, flow->accesses, access);
}

static void trace_tiles(const Explainer *e, Start *start) {
    const Nodes traffic = with_hidden_reads(e->variant->graph,
                                            gemm_traffic(e->variant->placement, start->plan->gemm));
    EACH (access, traffic)
        if (access->type != NODE_STORE) add_flow(e, start, false, access, false);
    EACH (result, start->plan->gemm->results) add_flow(e, start, true, result, true);
}

static void trace_rows(const Explainer *e, Start *start) {
    EACH (task, start->tasks) {
        EACH (pass, task->passes) {
            const Nodes reads = all_reads(e->variant->graph, pass);
            EACH (read, reads) add_flow(e, start, false, read, pass->combines);
        }
        EACH (root, task->roots) add_flow(e, start, true, root, task->is_split);
    }
}

void trace_flows(Explainer *e) {
    list_arrays(e);
    EACH (start, e->starts) (start->plan ? trace_tiles : trace_rows)(e, start);
}

/* The workspace is a row of slots. Arrays that no launch needs together share one, which is as
 * large as the largest of them. So a workspace that serves some sizes also serves smaller ones. */
#include "plan/placement.h"

/* The one that holds what is loaded, stored or reduced, or NULL. */
static Temporary *temporary_of(const Placement *placement, const Node *access) {
    if (!access->tensor) return placement->nodes[access->id].results;
    return access->tensor->cut ? placement->cuts[access->tensor->index] : NULL;
}

static void add_used(const Placement *placement, Temporaries *used, Temporary *temporary) {
    EACH (known, *used)
        if (known == temporary) return;
    if (temporary) PUSH(placement->graph->arena, *used, temporary);
}

/* The arrays that a kernel reads or writes. */
static Temporaries temporaries_used(const Placement *placement, const Kernel *kernel) {
    Temporaries used = {0};
    if (kernel->gemm) {
        const Nodes traffic =
            with_hidden_reads(placement->graph, gemm_traffic(placement, kernel->gemm));
        EACH (access, traffic) add_used(placement, &used, temporary_of(placement, access));
        EACH (result, kernel->gemm->results)
            add_used(placement, &used, placement->nodes[result->id].partials);
    }
    EACH (task, kernel->tasks) {
        EACH (pass, task->passes) {
            const Nodes reads = all_reads(placement->graph, pass);
            EACH (read, reads) add_used(placement, &used, temporary_of(placement, read));
        }
        EACH (root, task->roots) {
            add_used(placement, &used, placement->nodes[root->id].partials);
            if (!task->is_split || root->tensor)
                add_used(placement, &used, temporary_of(placement, root));
        }
    }
    return used;
}

bool stores_to(Nodes roots, const Tensor *tensor) {
    EACH (root, roots)
        if (root->tensor == tensor) return true;
    return false;
}

const Kernel *last_writer(const Placement *placement, const Tensor *tensor) {
    const Kernel *last = NULL;
    EACH (kernel, placement->kernels) {
        if (kernel->gemm && stores_to(kernel->gemm->results, tensor)) last = kernel;
        EACH (task, kernel->tasks)
            if (stores_to(task->roots, tensor)) last = kernel;
    }
    return last;
}

typedef struct {
    Temporary *temporary;
    int first, last; /* the launches that use it, from 1 */
    double bytes;    /* at typical sizes */
    bool has_slot;
} Life;

static double typical_bytes(const Graph *graph, const Temporary *temporary) {
    const Node *node = temporary->node;
    if (node->tensor)
        return count_elements(graph, tensor_dims(node->tensor), TYPICAL_SIZE) *
               dtype_bytes(node->tensor->dtype);
    return count_elements(graph, node->dims, TYPICAL_SIZE) * kind_bytes(node->kind) *
           (temporary->partial ? 2 : 1);
}

static int first_free_slot(const Life *lives, int count, const Life *life, bool *is_taken) {
    memset(is_taken, 0, (size_t)count);
    for (const Life *other = lives; other < lives + count; other++)
        if (other->has_slot && other->first <= life->last && life->first <= other->last)
            is_taken[other->temporary->slot] = true;
    int slot = 0;
    while (is_taken[slot]) slot++;
    return slot;
}

/* The largest first, so that small arrays do not keep large ones apart. */
void assign_slots(Placement *placement) {
    const Graph *graph = placement->graph;
    const int count = placement->temporaries.count;
    Life *lives = NEW(graph->arena, Life, (size_t)count);
    bool *is_taken = NEW(graph->arena, bool, (size_t)count);
    for (int launch = 1; launch <= placement->kernels.count; launch++) {
        const Temporaries used = temporaries_used(placement, placement->kernels.items[launch - 1]);
        EACH (temporary, used) {
            Life *life = &lives[temporary->index];
            *life = (Life){temporary, life->first ? life->first : launch, launch,
                           typical_bytes(graph, temporary)};
        }
    }
    for (int placed = 0; placed < count; placed++) {
        Life *largest = lives;
        for (Life *life = lives; life < lives + count; life++)
            if (!life->has_slot && (largest->has_slot || life->bytes > largest->bytes))
                largest = life;
        largest->temporary->slot = first_free_slot(lives, count, largest, is_taken);
        largest->has_slot = true;
        placement->slots = max_int(placement->slots, largest->temporary->slot + 1);
    }
}

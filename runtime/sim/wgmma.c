#include "sim/wgmma.h"

#include "sim/accumulators.h"
#include "sim/groups.h"
#include "sim/held.h"
#include "sim/journal.h"
#include "sim/operand.h"
#include "sim/pin.h"
#include "sim/scheduler.h"
#include "sim/warp.h"

#include <string.h>

/* At the tensor cores' peak rate, whatever the type. */
enum { COLUMNS_PER_CYCLE = 2 };

struct Product {
    Product *next;
    Operand a, b;
    Accumulators *sums;
    bool accumulate, sparse, computed;
    uint32_t group;
    Held held;
};

/* ---- Running ---- */

static void compute(const Block *block, Product *product) {
    float a[STEP_BYTES * WARP_ROWS], b[2 * STEP_BYTES * MAX_WGMMA_N];
    uint8_t picks[STEP_BYTES * WARP_ROWS];
    Accumulators *sums = product->sums;
    const Factors factors = {.a_type = product->a.dtype,
                             .b_type = product->b.dtype,
                             .depth = STEP_BYTES / evt_dtype_describe(product->a.dtype)->bytes,
                             .n = sums->n,
                             .a = a,
                             .b = b,
                             .picks = product->sparse ? picks : NULL};
    const Held *held = &product->held;
    if (held->count == A_REGISTERS)
        evt_sim_decode_fragments(product->a.dtype, held->values, a);
    else
        evt_sim_read_operand(block, &product->a, a);
    evt_sim_read_operand(block, &product->b, b);
    if (product->sparse) evt_sim_decode_metadata(held, picks);
    if (!product->accumulate) memset(sums->tile, 0, sizeof(Word) * WARP_ROWS * sums->n);
    evt_sim_multiply(&factors, sums->tile);
    product->computed = true;
}

static void compute_products(const Warp *warp, uint32_t last_group) {
    for (Product *p = warp->first_product; p && p->group <= last_group; p = p->next)
        if (!p->computed) compute(warp->block, p);
}

static void retire_products(Warp *warp, uint32_t last_group) {
    Cluster *cluster = warp->block->cluster;
    for (Product *product; (product = warp->first_product) && product->group <= last_group;) {
        warp->first_product = product->next;
        KEEP_SPARE(cluster->spare_products, product);
    }
}

static void check_held_in_flight(const Warp *warp) {
    if (!warp->lanes[0].launch->checking) return;
    for (const Product *p = warp->first_product; p; p = p->next)
        if (p->held.count)
            evt_sim_check_held(warp, &p->held, p->group <= warp->wgmma_groups.committed);
}

/* ---- Issuing ---- */

typedef struct {
    evt_sim_wgmma_form form;
    Word *registers;
    uint64_t a, b;
    const uint32_t *held;
    bool accumulate;
} WgmmaOperands;

static bool is_sparse(const WgmmaOperands *given) {
    return given->held && !given->form.a_in_registers;
}

static Product *add_product(Warp *warp) {
    Cluster *cluster = warp->block->cluster;
    Product *product;
    TAKE_SPARE(&cluster->arena, cluster->spare_products, product);
    *(warp->first_product ? &warp->last_product->next : &warp->first_product) = product;
    warp->last_product = product;
    return product;
}

static void check_form(const Thread *leader, evt_sim_wgmma_form form, bool sparse) {
    evt_sim_check_factor_types(leader, form.a, form.b);
    if (form.n < 8 || form.n > MAX_WGMMA_N || form.n % 8)
        evt_sim_refuse(leader->site, "illegal operand",
                       "has N = %d, but needs a multiple of 8 up to %d", form.n, MAX_WGMMA_N);
    if (is_int8(form.a) && form.n > 32 && form.n % 16)
        evt_sim_refuse(leader->site, "illegal operand",
                       "has N = %d, but above 32 integers need a multiple of 16", form.n);
    if ((form.transpose_a || form.transpose_b) && evt_dtype_describe(form.a)->bytes != 2)
        evt_sim_refuse(leader->site, "illegal operand", "can only transpose 16-bit operands");
    if (sparse && !is_fp8(form.a))
        evt_sim_refuse(leader->site, "not modelled", "is sparse, but not FP8");
}

static void take_held(const Warp *warp, bool sparse, Held *held) {
    held->what = sparse ? "sparse metadata" : "a fragment of A";
    held->count = sparse ? 1 : A_REGISTERS;
    held->site = warp->lanes[0].site;
    for (int lane = 0; lane < LANES; lane++) {
        const Thread *thread = &warp->lanes[lane];
        held->registers[lane] = ((const WgmmaOperands *)thread->operands)->held;
        memcpy(held->values[lane], held->registers[lane], held->count * sizeof(Word));
        if (!thread->launch->checking) continue;
        evt_sim_check_pinned_operand(thread, held->registers[lane], held->count, held->what);
        if (sparse) evt_sim_check_places(thread->site, held->values[lane][0]);
    }
}

static Accumulators *take_registers(Warp *warp, const WgmmaOperands *given) {
    Word *registers[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        const WgmmaOperands *own = warp->lanes[lane].operands;
        if (own->a != given->a || own->b != given->b)
            evt_sim_refuse(warp->lanes[lane].site, "illegal operand",
                           "has other descriptors than in lane 0, but all lanes must agree");
        registers[lane] = own->registers;
    }
    return evt_sim_take_accumulators(warp, registers, given->form.n, given->accumulate);
}

static Product describe_product(Warp *warp, const WgmmaOperands *given) {
    const evt_sim_wgmma_form form = given->form;
    Product product = {
        .a = {.transposed = form.transpose_a,
              .dtype = form.a,
              .first_row = warp->index % WARPGROUP_WARPS * WARP_ROWS,
              .rows = WARP_ROWS,
              .depth = STEP_BYTES},
        .b = {.transposed = form.transpose_b,
              .dtype = form.b,
              .rows = form.n,
              .depth = is_sparse(given) ? 2 * STEP_BYTES : STEP_BYTES},
        .sums = take_registers(warp, given),
        .accumulate = given->accumulate,
        .sparse = is_sparse(given),
    };
    if (!form.a_in_registers) evt_sim_decode_descriptor(&warp->lanes[0], given->a, &product.a);
    evt_sim_decode_descriptor(&warp->lanes[0], given->b, &product.b);
    if (given->held) take_held(warp, product.sparse, &product.held);
    return product;
}

static void issue(Warp *warp) {
    const Thread *leader = &warp->lanes[0];
    const WgmmaOperands *given = leader->operands;
    check_form(leader, given->form, is_sparse(given));
    check_held_in_flight(warp);
    const Access access = join_open_group(&warp->wgmma_groups, leader, WGMMA_READ);
    Product *product = add_product(warp);
    *product = describe_product(warp, given);
    product->group = product->sums->group = access.time;
    product->sums->site = leader->site;
    if (!given->form.a_in_registers) evt_sim_check_operand(leader, &product->a, &access);
    evt_sim_check_operand(leader, &product->b, &access);
    JOURNAL(work, leader, &warp->wgmma_groups, UNIT_TENSOR_CORE, 0,
            given->form.n / COLUMNS_PER_CYCLE);
    warp->wgmmas++;
    if (evt_sim_random(leader->launch, 2)) compute_products(warp, access.time);
}

void evt_sim_wgmma(evt_sim_wgmma_form form, void *accumulators, uint64_t a, uint64_t b,
                   const uint32_t *held, bool accumulate, int line) {
    static const Collective collective = {WHOLE_WARP, issue};
    WgmmaOperands operands = {form, accumulators, a, b, held, accumulate};
    evt_sim_converge(evt_sim_enter_on_hopper("wgmma", line), &collective, &operands);
}

/* ---- Ordering ---- */

void evt_sim_wgmma_fence(int line) {
    static const Collective collective = {WHOLE_WARP, NULL};
    Thread *self = evt_sim_enter_on_hopper("wgmma_fence", line);
    evt_sim_converge(self, &collective, NULL);
    self->wgmma_fenced = true;
    self->wgmma_fences++;
}

static void commit(Warp *warp) {
    warp->wgmma_groups.committed++;
}

void evt_sim_wgmma_commit(int line) {
    static const Collective collective = {WHOLE_WARP, commit};
    evt_sim_converge(evt_sim_enter_on_hopper("wgmma_commit", line), &collective, NULL);
}

static void await(Warp *warp) {
    Groups *groups = &warp->wgmma_groups;
    warp->wgmma_waits++;
    warp->wgmma_wait_site = warp->lanes[0].site;
    await_groups(groups, &warp->lanes[0], *(const int *)warp->lanes[0].operands);
    check_held_in_flight(warp);
    compute_products(warp, groups->awaited);
    retire_products(warp, groups->awaited);
    evt_sim_return_accumulators(warp);
    for (int lane = 0; lane < LANES; lane++) learn_awaited(&warp->lanes[lane], groups);
}

void evt_sim_wgmma_wait(int pending, int line) {
    static const Collective collective = {WHOLE_WARP, await};
    evt_sim_converge(evt_sim_enter_on_hopper("wgmma_wait", line), &collective, &pending);
}

void evt_sim_wgmma_at_exit(const Thread *self) {
    check_groups_at_exit(&self->warp->wgmma_groups, self,
                         "a thread exits while a wgmma is in flight", "wgmma", "");
}

static void check_kept_up(Site site, int64_t issued, int other, int64_t by_other) {
    if (by_other < issued)
        evt_sim_refuse(site, "the warps of a warpgroup have diverged",
                       "needs all four, but this one issued %lld and warp %d only %lld",
                       (long long)issued, other, (long long)by_other);
}

void evt_sim_check_warpgroups(const Block *block) {
    const int warps = block->cluster->warp_count / block->cluster->block_count;
    for (int i = 0; i < warps; i++) {
        const Warp *warp = &block->warps[i];
        const int first = i - i % WARPGROUP_WARPS;
        for (int other = first; other < first + WARPGROUP_WARPS; other++) {
            const bool exists = other < warps;
            check_kept_up(warp->wgmma_groups.newest_site, warp->wgmmas, other,
                          exists ? block->warps[other].wgmmas : 0);
            check_kept_up(warp->wgmma_wait_site, warp->wgmma_waits, other,
                          exists ? block->warps[other].wgmma_waits : 0);
        }
    }
}

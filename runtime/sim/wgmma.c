#include "sim/wgmma.h"

#include "sim/accumulators.h"
#include "sim/groups.h"
#include "sim/scheduler.h"
#include "sim/warp.h"

#include <string.h>

struct Product {
    Product *next;
    Operand a, b;
    Accumulators *sums;
    bool accumulate;
    uint32_t group;
};

/* ---- The arithmetic ---- */

typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));

/* Adds to two rows by eight columns: enough independent sums to keep the processor busy. */
static void multiply_patch(float *upper, float *lower, const float *a, const float *b, int n) {
    Floats *top = (Floats *)upper, *bottom = (Floats *)lower;
    Floats top_left = top[0], top_right = top[1], low_left = bottom[0], low_right = bottom[1];
    for (int k = 0; k < WGMMA_K; k++, a += WARP_ROWS, b += n) {
        const Floats left = ((const Floats *)b)[0], right = ((const Floats *)b)[1];
        top_left += a[0] * left;
        top_right += a[0] * right;
        low_left += a[1] * left;
        low_right += a[1] * right;
    }
    top[0] = top_left;
    top[1] = top_right;
    bottom[0] = low_left;
    bottom[1] = low_right;
}

static void multiply(const Block *block, const Product *product) {
    float a[WGMMA_K * WARP_ROWS], b[WGMMA_K * MAX_WGMMA_N];
    Accumulators *sums = product->sums;
    evt_sim_read_operand(block, &product->a, a);
    evt_sim_read_operand(block, &product->b, b);
    if (!product->accumulate) memset(sums->tile, 0, sizeof sums->tile);
    for (int row = 0; row < WARP_ROWS; row += 2)
        for (int column = 0; column < sums->n; column += 8)
            multiply_patch(&sums->tile[row][column], &sums->tile[row + 1][column], &a[row],
                           &b[column], sums->n);
}

static void finish_products(Warp *warp, uint32_t last_group) {
    Cluster *cluster = warp->block->cluster;
    for (Product *product; (product = warp->first_product) && product->group <= last_group;) {
        multiply(warp->block, product);
        warp->first_product = product->next;
        product->next = cluster->spare_products;
        cluster->spare_products = product;
    }
}

/* ---- Issuing ---- */

typedef struct {
    evt_sim_wgmma_form form;
    float *registers;
    uint64_t a, b;
    bool accumulate;
} WgmmaOperands;

static Product *add_product(Warp *warp) {
    Cluster *cluster = warp->block->cluster;
    Product *product = cluster->spare_products;
    if (!product) product = NEW(&cluster->arena, Product, 1);
    cluster->spare_products = product->next;
    *(warp->first_product ? &warp->last_product->next : &warp->first_product) = product;
    warp->last_product = product;
    return product;
}

static void check_form(const Thread *leader, evt_sim_wgmma_form form) {
    if (form.n < 8 || form.n > MAX_WGMMA_N || form.n % 8)
        evt_sim_refuse(leader->site, "illegal operand",
                       "has N = %d, but needs a multiple of 8 up to %d", form.n, MAX_WGMMA_N);
    if (form.dtype != EVT_BF16 && form.dtype != EVT_F16)
        evt_sim_refuse(leader->site, "not modelled", "has operands other than bf16 or f16");
}

static Accumulators *take_registers(Warp *warp, const WgmmaOperands *given) {
    float *registers[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        const WgmmaOperands *own = warp->lanes[lane].operands;
        if (own->a != given->a || own->b != given->b)
            evt_sim_refuse(warp->lanes[lane].site, "illegal operand",
                           "has other descriptors than in lane 0, but all lanes must agree");
        registers[lane] = own->registers;
    }
    return evt_sim_take_accumulators(warp, registers, given->form.n, given->accumulate);
}

static void issue(Warp *warp) {
    const Thread *leader = &warp->lanes[0];
    const WgmmaOperands *given = leader->operands;
    const evt_sim_wgmma_form form = given->form;
    check_form(leader, form);
    const Access access = join_open_group(&warp->wgmma_groups, leader, WGMMA_READ);
    Product *product = add_product(warp);
    *product = (Product){
        .a = {.transposed = form.transpose_a,
              .dtype = form.dtype,
              .first_row = warp->index % WARPGROUP_WARPS * WARP_ROWS,
              .rows = WARP_ROWS},
        .b = {.transposed = form.transpose_b, .dtype = form.dtype, .rows = form.n},
        .sums = take_registers(warp, given),
        .accumulate = given->accumulate,
        .group = access.time,
    };
    product->sums->group = access.time;
    product->sums->site = leader->site;
    evt_sim_decode_descriptor(leader, given->a, &product->a);
    evt_sim_decode_descriptor(leader, given->b, &product->b);
    evt_sim_check_operand(leader, &product->a, &access);
    evt_sim_check_operand(leader, &product->b, &access);
    warp->wgmmas++;
    if (evt_sim_random(leader->launch, 2)) finish_products(warp, access.time);
}

void evt_sim_wgmma(evt_sim_wgmma_form form, float *accumulators, uint64_t a, uint64_t b,
                   bool accumulate, int line) {
    static const Collective collective = {WHOLE_WARP, issue};
    WgmmaOperands operands = {form, accumulators, a, b, accumulate};
    evt_sim_converge(evt_sim_enter("wgmma", line), &collective, &operands);
}

/* ---- Ordering ---- */

void evt_sim_wgmma_fence(int line) {
    static const Collective collective = {WHOLE_WARP, NULL};
    Thread *self = evt_sim_enter("wgmma_fence", line);
    evt_sim_converge(self, &collective, NULL);
    self->wgmma_fenced = true;
}

static void commit(Warp *warp) {
    warp->wgmma_groups.committed++;
}

void evt_sim_wgmma_commit(int line) {
    static const Collective collective = {WHOLE_WARP, commit};
    evt_sim_converge(evt_sim_enter("wgmma_commit", line), &collective, NULL);
}

static void await(Warp *warp) {
    Groups *groups = &warp->wgmma_groups;
    await_groups(groups, &warp->lanes[0], *(const int *)warp->lanes[0].operands);
    finish_products(warp, groups->awaited);
    evt_sim_return_accumulators(warp);
    for (int lane = 0; lane < LANES; lane++) learn_awaited(&warp->lanes[lane], groups);
}

void evt_sim_wgmma_wait(int pending, int line) {
    static const Collective collective = {WHOLE_WARP, await};
    evt_sim_converge(evt_sim_enter("wgmma_wait", line), &collective, &pending);
}

void evt_sim_wgmma_at_exit(const Thread *self) {
    const Groups *groups = &self->warp->wgmma_groups;
    if (!self->launch->checking || groups->newest <= groups->awaited) return;
    evt_sim_title("a thread exits while a wgmma is in flight");
    evt_sim_cite(groups->newest_site, "may still be running");
    evt_sim_cite(self->site, "is the last that this thread does before it exits");
    evt_sim_conclude("Missing: %sa wgmma_wait(0).",
                     groups->newest > groups->committed ? "a wgmma_commit() and " : "");
}

void evt_sim_check_warpgroups(const Block *block) {
    const int warps = block->cluster->warp_count / block->cluster->block_count;
    for (int i = 0; i < warps; i++) {
        const Warp *warp = &block->warps[i];
        const int first = i - i % WARPGROUP_WARPS;
        for (int other = first; other < first + WARPGROUP_WARPS; other++) {
            const int64_t issued = other < warps ? block->warps[other].wgmmas : 0;
            if (issued < warp->wgmmas)
                evt_sim_refuse(warp->wgmma_groups.newest_site,
                               "the warps of a warpgroup have diverged",
                               "needs all four, but this one issued %lld and warp %d only %lld",
                               (long long)warp->wgmmas, other, (long long)issued);
        }
    }
}

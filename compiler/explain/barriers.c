/* Every barrier, fence and wait of a kernel, found in its IR, with the reason for each. */
#include "explain/explainer.h"

/* What they do, wherever they stand. Lowering, or the sync pass, adds why they stand there. */
static const char *const meanings[PRIMITIVE_END] = {
    [P_sync_warp] = "The warp's 32 lanes meet",
    [P_sync_threads] = "The warps that take part meet",
    [P_in_any_thread] = ("The warpgroup learns whether any product of its scales is too large or "
                         "too small, since all four warps must then take the slow way"),
    [P_sync_block] = "All of the block's threads meet",
    [P_sync_cluster] = "The cluster's threads meet, but for those that have ended",
    [P_fence_mbarrier_init] = "Makes the new barriers visible to whoever will arrive on them",
    [P_wait_for_earlier_kernels] = ("With programmatic dependent launch, this kernel starts while "
                                    "the one before it still runs, and "
                                    "must not touch global memory until that has finished"),
    [P_admit_next_kernel] =
        "Lets the next kernel set itself up on SMs that are free, by programmatic dependent launch",
    [P_post_mark] = "Tells the same thread of a later cluster that its baton is in the workspace",
    [P_await_mark] = "Waits until the same thread of an earlier cluster has left its baton",
    [P_tma_store_commit] = "Closes a group of TMA stores, so that it can be waited for",
    [P_tma_store_wait] = "Waits until the TMA stores have read shared memory",
    [P_cp_async_commit] = "Closes a group of this thread's copies, so that it can be waited for",
    [P_cp_async_wait] = "Waits until this thread's copies have landed",
    [P_wgmma_fence] = "Orders the threads' own use of the accumulators before the tensor cores'",
    [P_wgmma_commit] = "Closes a group of wgmmas, so that it can be waited for",
    [P_wgmma_wait] = "Waits until the wgmmas have finished",
};

/* An mbarrier is a conversation between two sides. */
typedef struct {
    const char *arrivals, *arriving, *waiting;
    const char *expecting; /* where `mbar_expect` says something else than a plain arrival */
} Conversation;

/* The code's buffers may be those of another variant, which shares it. */
static bool is_like(const Buffer *buffer, const Buffer *own) {
    return own && same(buffer->name, own->name);
}

static Conversation conversation_on(const Plan *plan, const Buffer *barriers) {
    if (is_like(barriers, plan->shared.full))
        return (Conversation){
            count_copiers(plan) > 1 ? "one from each warp that copies" : "the producer's",
            "Announces the stage's bytes. The barrier opens once all have landed",
            "Waits until the stage has landed; without it, wgmma would read what was there before"};
    if (is_like(barriers, plan->shared.empty))
        return (Conversation){
            cluster_blocks(plan->tile) > 1
                ? "one from each warp that reads the stage, in all the cluster's blocks"
                : "one from each warp that reads the stage",
            cluster_blocks(plan->tile) > 1
                ? "Gives the stage back to every producer of the cluster, since all write into it"
                : "Gives the stage back to the producer",
            "Waits until every warp has given the stage back"};
    if (is_like(barriers, plan->shared.resident_full))
        return (Conversation){"the producer's",
                              "Announces the rows' bytes. The barrier opens once all have landed",
                              "Waits until the work tile's rows have landed"};
    if (is_like(barriers, plan->shared.resident_empty))
        return (Conversation){"one from each consumer's warp",
                              "Gives the rows' slot back, after the last matmul that reads it",
                              "Waits until every warp has given the rows' slot back"};
    if (is_like(barriers, plan->shared.drained))
        return (Conversation){
            "one from each warp of the blocks that share the tile",
            "Tells each block that shares the tile that this warp has finished with its ring",
            "Waits until all their rings are idle, since the accumulators will land in them"};
    if (is_like(barriers, plan->shared.gathered))
        return (Conversation){"the owner's",
                              "Announces the bytes of the accumulators that all blocks will send",
                              "Waits until every block's part of the sum has landed"};
    if (is_like(barriers, plan->shared.delivered))
        return (Conversation){"one from the same warp of each block that has these rows",
                              "Tells another block that its earlier messages have been read",
                              "Waits until the other blocks' parts of the rows have landed",
                              "Announces the bytes that the other blocks will send"};
    if (is_like(barriers, plan->shared.announced))
        return (Conversation){
            "the producer's", "Tells the block which work tile is its cluster's next",
            "Waits until the cluster's next work tile is known",
            "Announces the bytes of the ticket that the cluster's first block will send"};
    if (is_like(barriers, plan->shared.issued))
        return (Conversation){
            "one from each of a consumer's warps", "Hands the tensor cores to the other consumer",
            "Waits for this consumer's turn, so that both take the ring's stages in order"};
    return (Conversation){"the warp's own",
                          "Announces a subtile's bytes. The barrier opens once all have landed",
                          "Waits until the subtile's inputs have landed, before they are read"};
}

/* Of what is known, or follows from the tile_config. */
static int64_t value_in(const Expr *expr, int config) {
    return expr->per_config.count ? expr->per_config.items[config] : expr->value;
}

static bool is_ruled_out(const Expr *condition, int config) {
    if (condition->per_config.count) return !value_in(condition, config);
    return condition->kind == EXPR_OPERATOR && condition->op == C_AND &&
           (is_ruled_out(condition->args.items[0], config) ||
            is_ruled_out(condition->args.items[1], config));
}

static const char *mbarrier_meaning(Arena *arena, const Plan *plan, const Expr *call, int config) {
    const Conversation conversation = conversation_on(plan, call->args.items[0]->buffer);
    if (call->primitive->id == P_mbar_wait) return conversation.waiting;
    if (call->primitive->id == P_mbar_expect && conversation.expecting)
        return conversation.expecting;
    if (call->primitive->id != P_mbar_init) return conversation.arriving;
    if (!call->args.items[1]->known && !call->args.items[1]->per_config.count)
        return format(arena, "It will open after %s", conversation.arrivals);
    return format(arena, "It will open after %s: %s",
                  counted(arena, (double)value_in(call->args.items[1], config), "arrival"),
                  conversation.arrivals);
}

static bool is_on_mbarrier(PrimitiveId id) {
    return id == P_mbar_init || id == P_mbar_arrive || id == P_mbar_arrive_remote ||
           id == P_mbar_expect || id == P_mbar_wait;
}

static bool waits_for_groups(const Expr *call) {
    return call->args.count == 1 && same(call->primitive->params[0].type, T_IMMEDIATE);
}

/* `why` is the reason that lowering gave, if any. NULL if the statement synchronises nothing. */
static const char *reason_for(Arena *arena, const Plan *plan, const Stmt *stmt, const char *why,
                              int config) {
    const Expr *call = stmt->value;
    const PrimitiveId id = call->primitive->id;
    Text text = {.arena = arena};
    if (stmt->buffers.count)
        return format(arena,
                      "A proxy fence, which %s. TMA goes through the async proxy, which no barrier "
                      "orders after ordinary accesses.",
                      stmt->text);
    if (is_on_mbarrier(id)) append(&text, "%s", mbarrier_meaning(arena, plan, call, config));
    if (meanings[id]) append(&text, "%s", meanings[id]);
    if (!text.length) return NULL;
    const int pending = waits_for_groups(call) ? (int)call->args.items[0]->value : 0;
    if (pending)
        append(&text, " (all but the newest %s)",
               pending > 1 ? counted(arena, pending, "group") : "group");
    if (!why && !is_on_mbarrier(id)) why = stmt->text;
    if (why) append(&text, ", because %s", why);
    append(&text, ".");
    return text_string(&text);
}

/* ---- Finding them ---- */

typedef struct {
    const Explainer *e;
    const Plan *plan;
    VEC(const Function *) functions; /* in the order that they are first called */
    const Function *in_hand;
    bool has_table, has_heading;
    const Start *start;
} Search;

/* A note that does not fit its line stands above it. */
static int line_of_call(const Explainer *e, const Stmt *stmt) {
    int line = cuda_line_at(e, stmt->printed.begin);
    while (!strstr(cuda_line(e, line), format(e->arena, "%s(", stmt->value->primitive->name)))
        line++;
    return line;
}

static const char *call_text(Arena *arena, const Expr *call) {
    const Buffer *buffer = call->args.count ? call->args.items[0]->buffer : NULL;
    const char *name = call->primitive->name;
    if (buffer) return format(arena, "%s(%s)", name, buffer->name);
    if (!waits_for_groups(call)) return name;
    return format(arena, "%s(%d)", name, (int)call->args.items[0]->value);
}

static void open_table(Search *s) {
    const Explainer *e = s->e;
    if (!s->has_heading) {
        heading(e->doc, "The barriers and fences%s", of_kernel(e, s->start));
        if (s->plan)
            say(e->doc,
                "Copies and %s run on their own, so nothing is in order unless one of these makes "
                "it so. Lines are those of the generated CUDA. Delete one, and see what `evtc run "
                "--on sim --cu` reports.",
                s->plan->target->async_mma ? "tensor cores" : "warps");
    }
    if (!s->has_table) {
        say(e->doc, "In `%s`:", s->in_hand->symbol->name);
        TABLE(e->doc, {"line", STYLE_NUMBER}, {"call", STYLE_CODE}, {"why"});
    }
    s->has_heading = s->has_table = true;
}

static void note_functions(Search *s, const Expr *expr) {
    EACH (arg, expr->args) note_functions(s, arg);
    EACH (known, s->functions)
        if (known == expr->function) return;
    if (expr->function) PUSH(s->e->arena, s->functions, expr->function);
}

static void note_call(Search *s, const Stmt *stmt, const char *why) {
    const Explainer *e = s->e;
    const char *reason = stmt->value->primitive
                             ? reason_for(e->arena, s->plan, stmt, why, s->start->code->config)
                             : NULL;
    if (!reason) return;
    const int line = line_of_call(e, stmt);
    open_table(s);
    Row *row = ROW(e->doc, format(e->arena, "%d", line), call_text(e->arena, stmt->value), reason);
    row->cuda_line = line;
}

/* The reason for an `if` is that for the calls in it. */
static void search_block(Search *s, Block block, const char *outer_reason) {
    EACH (stmt, block) {
        const char *why = stmt->reason ? stmt->reason : outer_reason;
        const Expr *value = stmt->value;
        if (value) note_functions(s, value);
        if (value && (stmt->kind == STMT_CALL || stmt->kind == STMT_ASSIGN))
            note_call(s, stmt, why);
        if (!value || stmt->kind != STMT_IF || !is_ruled_out(value, s->start->code->config))
            search_block(s, stmt->body, why);
        search_block(s, stmt->otherwise, NULL);
    }
}

void explain_barriers(const Explainer *e, const Start *start) {
    Search s = {e, start->plan, .start = start};
    PUSH(e->arena, s.functions, start->kernel);
    for (int i = 0; i < s.functions.count; i++) {
        s.in_hand = s.functions.items[i];
        s.has_table = false;
        search_block(&s, s.in_hand->body, NULL);
    }
}

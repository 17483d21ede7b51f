/* Maps lines of CUDA back to the source. A statement comes from the nodes that lowering made it
 * for, from what its expressions cite, and from the tensors whose buffers it uses. */
#include "explain/page.h"

static void cite(Arena *arena, Origins *origins, Span span) {
    for (int i = 0; i < origins->count; i++)
        if (origins->items[i].begin == span.begin && origins->items[i].end == span.end) return;
    if (span.end > span.begin) PUSH(arena, *origins, span);
}

/* A node inside a `fn` also belongs to the statement that calls that. */
void cite_node(Arena *arena, Origins *origins, const Node *node) {
    cite(arena, origins, node->span);
    if (!span_contains(node->statement, node->span)) cite(arena, origins, node->statement);
    if (node->tensor) cite(arena, origins, node->tensor->span);
}

void put_origins(Text *out, Origins origins) {
    for (int i = 0; i < origins.count; i++)
        append(out, "%s%d-%d", i ? " " : " data-from=\"", origins.items[i].begin,
               origins.items[i].end);
    if (origins.count) append(out, "\"");
}

typedef struct {
    const Explainer *e;
    Origins *by_line;
} Mapper;

static void cite_buffer(Mapper *m, Origins *origins, const Buffer *buffer) {
    EACH (node, buffer->contents) cite_node(m->e->arena, origins, node);
}

static void cite_expr(Mapper *m, Origins *origins, const Expr *expr) {
    if (!expr) return;
    cite(m->e->arena, origins, expr->origin);
    if (expr->symbol) cite(m->e->arena, origins, expr->symbol->origin);
    if (expr->buffer) cite_buffer(m, origins, expr->buffer);
    EACH (arg, expr->args) cite_expr(m, origins, arg);
}

static void mark(const Mapper *m, Span printed, Origins origins) {
    if (printed.end <= printed.begin) return;
    for (int line = cuda_line_at(m->e, printed.begin); line <= cuda_line_at(m->e, printed.end - 1);
         line++)
        m->by_line[line] = origins;
}

static Origins origins_of(Mapper *m, const Stmt *stmt) {
    const Expr *const own[] = {stmt->target, stmt->value, stmt->limit, stmt->step};
    /* A body of one statement may share its line with the head of its block. */
    const Origins head = m->by_line[cuda_line_at(m->e, stmt->printed.begin)];
    Origins origins = {0};
    EACH (node, stmt->serves) cite_node(m->e->arena, &origins, node);
    EACH (buffer, stmt->buffers) cite_buffer(m, &origins, buffer);
    for (int i = 0; i < COUNT(own); i++) cite_expr(m, &origins, own[i]);
    for (int i = 0; i < head.count; i++) cite(m->e->arena, &origins, head.items[i]);
    return origins;
}

/* Of a statement with a body, only the first line is its own. */
static void map_block(Mapper *m, Block block) {
    EACH (stmt, block) {
        Span own = stmt->printed;
        if (stmt->body.count) own.end = min_int(own.end, own.begin + 1);
        mark(m, own, origins_of(m, stmt));
        map_block(m, stmt->body);
        map_block(m, stmt->otherwise);
    }
}

static void map_span(const Mapper *m, Span printed, Span origin) {
    Origins origins = {0};
    cite(m->e->arena, &origins, origin);
    mark(m, printed, origins);
}

const Origins *find_origins(const Explainer *e) {
    Mapper m = {e, NEW(e->arena, Origins, (size_t)e->line_starts.count + 1)};
    EACH (decl, e->subject->lowered.unit->decls) {
        /* It starts with a blank line, and then its comment. */
        map_span(&m, (Span){decl->printed.begin + 1, decl->printed.begin + 2}, decl->origin);
        EACH (member, decl->members) map_span(&m, member->printed, member->origin);
        if (decl->function) map_block(&m, decl->function->body);
    }
    return m.by_line;
}

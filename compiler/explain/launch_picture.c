/* The launches of a call, and the arrays that flow between them. */
#include "explain/page.h"

static Box *add_array(const Explainer *e, Boxes *boxes, Box *const *launches, const Array *array) {
    Box box = {array->name, array->type, array->temporary ? "array c4" : "array plain", true};
    if (array->temporary)
        box.label = format(e->arena, "%s, in slot %d", array->name, array->temporary->slot);
    EACH (writer, array->writers) /* one pick of it may be read before another is written */
        if (launches[writer->number]) PUSH(e->arena, box.sources, launches[writer->number]);
    return add_box(e->arena, boxes, box);
}

static bool writes_tables(const Explainer *e, const Start *start) {
    EACH (flow, start->writes)
        if (is_sorting_table(e, flow->array)) return true;
    return false;
}

/* A sort's tables have no boxes. A launch that reads any follows the last that wrote some. */
static Box *last_sorter(const Explainer *e, Box *const *launches, const Start *reader) {
    Box *last = NULL;
    EACH (start, e->starts)
        if (start->number < reader->number && writes_tables(e, start))
            last = launches[start->number];
    EACH (flow, reader->reads)
        if (is_sorting_table(e, flow->array)) return last;
    return NULL;
}

static Boxes boxes_of(const Explainer *e) {
    Arena *arena = e->arena;
    Boxes boxes = {0};
    Map arrays = {.arena = arena};
    Box **launches = NEW(arena, Box *, (size_t)e->starts.count + 1);
    EACH (start, e->starts) {
        Box box = {format(arena, "%d. %s", start->number, start->kernel->symbol->name),
                   start->plan                   ? "GEMM kernel"
                   : is_sorting_launch(e, start) ? "a step of the sort"
                                                 : "row kernel",
                   start->plan ? "launch c1" : "launch c3"};
        Box *sorter = last_sorter(e, launches, start);
        if (sorter) PUSH(arena, box.sources, sorter);
        EACH (flow, start->reads) {
            if (is_sorting_table(e, flow->array)) continue;
            void **known = map_slot(&arrays, flow->array->name, strlen(flow->array->name));
            if (!*known) *known = add_array(e, &boxes, launches, flow->array);
            PUSH(arena, box.sources, *known);
        }
        launches[start->number] = add_box(arena, &boxes, box);
    }
    EACH (array, e->arrays)
        if (array->writers.count && !array->readers.count && !array->temporary)
            add_array(e, &boxes, launches, array);
    return boxes;
}

void put_launches(Text *out, const Explainer *e) {
    append(out, "<figure id=\"launches\">\n");
    put_diagram(out, "The launches", boxes_of(e));
    append(out,
           "<figcaption>Data flows downwards, and launches run in the order of their numbers. "
           "Inputs and outputs are grey%s.</figcaption>\n</figure>\n",
           e->variant->placement->slots ? ", and arrays of the workspace are yellow" : "");
}

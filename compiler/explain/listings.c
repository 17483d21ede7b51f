/* The source and the CUDA, line by line. */
#include "explain/page.h"
#include "syntax/syntax.h"

/* ---- The source ---- */

/* By offset. The source is cut into stretches, each of which is cited whole or not at all. */
typedef struct {
    bool is_cut;
    const Tensor *mentioned; /* from here to the next cut */
} Mark;

static void cut_at(Mark *marks, Origins origins) {
    for (int i = 0; i < origins.count; i++)
        marks[origins.items[i].begin].is_cut = marks[origins.items[i].end].is_cut = true;
}

/* A load is one node however often its tensor is named, so the graph has no record of these. */
static void mark_mentions(const Explainer *e, Mark *marks, Span statement) {
    const char *text = e->source->text;
    for (int at = statement.begin, end; at < statement.end; at = max_int(end, at + 1)) {
        end = at + name_length(text + at);
        const char *word = source_text(e->arena, e->source, (Span){at, end});
        const bool is_called = end < statement.end && text[end] == '(';
        EACH (tensor, e->written->tensors) {
            if (is_called || !same(tensor->name, word)) continue;
            marks[at] = (Mark){true, tensor};
            marks[end].is_cut = true;
        }
    }
}

static const Mark *find_marks(const Explainer *e, const Origins *by_line) {
    Mark *marks = NEW(e->arena, Mark, (size_t)e->source->length + 1);
    for (int line = 1; line < e->line_starts.count; line++) cut_at(marks, by_line[line]);
    EACH (node, e->strategy->graph->nodes) {
        Origins origins = {0};
        cite_node(e->arena, &origins, node);
        cut_at(marks, origins);
    }
    for (int i = 0; i < e->written->statements.count; i++)
        mark_mentions(e, marks, e->written->statements.items[i]);
    return marks;
}

static void put_source_line(Text *out, const char *text, Span line, const Mark *marks) {
    const char *hash = memchr(text + line.begin, '#', (size_t)(line.end - line.begin));
    const int comment = hash ? (int)(hash - text) : line.end;
    for (int at = line.begin, end; at < comment; at = end) {
        const Tensor *tensor = marks[at].mentioned;
        for (end = at + 1; end < comment && !marks[end].is_cut;) end++;
        append(out, "<span data-at=\"%d\"", at);
        if (tensor) put_origins(out, (Origins){(Span[]){tensor->span}, 1});
        append(out, ">");
        put_escaped(out, text + at, end - at);
        append(out, "</span>");
    }
    if (!hash) return;
    append(out, "<i>");
    put_escaped(out, hash, line.end - comment);
    append(out, "</i>");
}

void put_source(Text *out, const Explainer *e, const Origins *by_line) {
    const Source *source = e->source;
    const Mark *marks = find_marks(e, by_line);
    append(out, "<div id=\"source\" class=\"listing\" data-kernel=\"%d\">\n",
           source_position(source, e->written->signature.begin).line);
    for (int at = 0, number = 1; at < source->length; number++) {
        const Span line = source_line(source, at);
        append(out, "<div data-n=\"%d\" data-span=\"%d-%d\">", number, line.begin, line.end);
        put_source_line(out, source->text, line, marks);
        append(out, "</div>\n");
        at = line.end + (strncmp(source->text + line.end, "\r\n", 2) == 0 ? 2 : 1);
    }
    append(out, "</div>\n");
}

/* ---- The CUDA ---- */

static void put_cuda_line(Text *out, const Explainer *e, int line, Origins origins) {
    const char *text = cuda_line(e, line), *comment = strstr(text, "//");
    append(out, "<div id=\"L%d\" data-n=\"%d\"", line, line);
    put_origins(out, origins);
    append(out, ">");
    put_escaped(out, text, comment ? (int)(comment - text) : (int)strlen(text));
    if (comment) append(out, "<i>%s</i>", escaped(e->arena, comment));
    append(out, "</div>\n");
}

/* Lines from `first` to before `end`. With a summary, they start folded away. */
static void put_lines(Text *out, const Explainer *e, const Origins *by_line, int first, int end,
                      const char *summary) {
    if (summary)
        append(out, "<details><summary>Lines %d to %d: %s</summary>\n", first, end - 1, summary);
    for (int line = first; line < end; line++) put_cuda_line(out, e, line, by_line[line]);
    if (summary) append(out, "</details>\n");
}

static int line_of_decl(const Explainer *e, int decl) {
    return cuda_line_at(e, e->subject->lowered.unit->decls.items[decl]->printed.begin);
}

void put_cuda(Text *out, const Explainer *e, const Origins *by_line) {
    const Lowered *lowered = &e->subject->lowered;
    append(out, "<div id=\"cuda\" class=\"listing\">\n");
    put_lines(out, e, by_line, 1, line_of_decl(e, 0), "a small function for each PTX instruction");
    EACH (code, lowered->codes) {
        const Starts starts = starts_of(e->arena, code);
        const char *summary = NULL;
        EACH (start, starts)
            if (start->plan && !summary && code->first_decl != e->code->first_decl)
                summary = format(e->arena, "%s, which is not explained here",
                                 start->kernel->symbol->name);
        if (code->config == 0)
            put_lines(out, e, by_line, line_of_decl(e, code->first_decl),
                      line_of_decl(e, code->end_decl), summary);
    }
    put_lines(out, e, by_line, line_of_decl(e, LAST(lowered->codes)->end_decl),
              e->line_starts.count, "host code, which checks the arguments and launches");
    append(out, "</div>\n");
}

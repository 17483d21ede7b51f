#include "base/source.h"

#include "base/text.h"

Source source_from_bytes(const char *name, const char *bytes, int length) {
    const int mark = length >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return (Source){name, bytes + mark, length - mark};
}

static bool is_line_break(char byte) {
    return byte == '\n' || byte == '\r';
}

Position source_position(const Source *source, int offset) {
    Position position = {1, 1};
    for (int i = 0; i < offset; i++) {
        const char byte = source->text[i];
        if (byte == '\n' && i > 0 && source->text[i - 1] == '\r') continue;
        if (is_line_break(byte))
            position = (Position){position.line + 1, 1};
        else if (!continues_character(byte))
            position.column++;
    }
    return position;
}

Span source_line(const Source *source, int offset) {
    Span line = {offset, offset};
    while (line.begin > 0 && !is_line_break(source->text[line.begin - 1])) line.begin--;
    while (line.end < source->length && !is_line_break(source->text[line.end])) line.end++;
    return line;
}

char *source_text(Arena *arena, const Source *source, Span span) {
    return format(arena, "%.*s", span.end - span.begin, source->text + span.begin);
}

const char *source_quote(Arena *arena, const Source *source, Span span) {
    Text quote = {.arena = arena};
    bool in_comment = false, after_gap = false;
    for (int i = span.begin; i < span.end; i++) {
        const char byte = source->text[i];
        in_comment = byte == '#' || (in_comment && !is_line_break(byte));
        if (in_comment || byte <= ' ' || byte > '~' || byte == '\\' || byte == '?') {
            after_gap = true;
            continue;
        }
        if (after_gap && quote.length && !strchr("([", quote.bytes[quote.length - 1]) &&
            !strchr(")]", byte))
            append(&quote, " ");
        append_bytes(&quote, &byte, 1);
        after_gap = false;
    }
    return text_string(&quote);
}

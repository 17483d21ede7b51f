/* Shared memory as values: buffers, and how a tile of a matrix lies in one. */
#ifndef LAYOUT_LAYOUT_H
#define LAYOUT_LAYOUT_H

#include "graph/graph.h"

/* `count` equal parts of shared memory. */
typedef struct {
    const char *name, *purpose;
    int count, bytes_each, align;
    int offset;
    bool overlays;    /* it lies where the ring does, and is used only while that is idle */
    Nodes contents;   /* the loads, stores or reductions whose values it holds */
    bool filled_once; /* in a block's life, so that no read is followed by a refill */
} Buffer;

static inline int buffer_bytes(const Buffer *buffer) {
    return buffer->count * buffer->bytes_each;
}

enum { WIDEST_SWIZZLE = 128 };

/* A line holds neighbours along one dimension, and a panel one line for each place across another.
 * What is too long for a line goes on in the next panel. Each line is swizzled over its width. */
typedef struct {
    const Dim *along, *across;
    int pitch; /* bytes from one place in a line to the next */
    int line_bytes, lines, panels;
} Layout;

/* For `length` places along by `lines` across, in lines of at most `longest` bytes. */
static inline Layout tile_layout(const Dim *along, const Dim *across, int pitch, int length,
                                 int lines, int longest) {
    const int line_bytes = min_int(longest, WIDEST_SWIZZLE);
    return (Layout){along,      across, pitch,
                    line_bytes, lines,  (int)ceil_div((int64_t)length * pitch, line_bytes)};
}

/* The places along that one panel holds. */
static inline int panel_places(Layout layout) {
    return layout.line_bytes / layout.pitch;
}

static inline int layout_bytes(Layout layout) {
    return layout.panels * layout.lines * layout.line_bytes;
}

/* A swizzle repeats every eight lines, and a tile must start where it does. */
static inline int layout_align(Layout layout) {
    return 8 * layout.line_bytes;
}

/* A line of 16 bytes is too short to swizzle. */
static inline int swizzle_for(int line_bytes) {
    return line_bytes > 16 ? line_bytes : 0;
}

#endif

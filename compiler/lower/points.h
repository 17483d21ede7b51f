/* Places by named coordinates: in a tile, and in global memory. */
#ifndef LOWER_POINTS_H
#define LOWER_POINTS_H

#include "lower/lowering.h"

typedef struct {
    Val at[MAX_DIMS];  /* by Dim.index */
    Val cols_end;      /* of an elastic tile that it belongs to, which has room for more */
    const Val *loaded; /* by Node.id, or NULL: loads within indices that have been made already */
} Point;

/* Rows and columns. */
typedef struct {
    Val at[AXIS_COUNT];
} Offset;

/* Of a tile that `has_gap`. */
Val cols_before_gap(const Lowering *l);

/* How far one of a tile's columns lies from its first. */
Val past_gap(const Lowering *l, Val tile, Val column);

/* The coordinates of the element at `offset` in a tile, the same moved within a subtile, and
 * whether that lies inside the product. */
Point point_in_tile(const Lowering *l, Val tile, Offset offset);
Point moved(const Lowering *l, Point point, Offset offset);
Val is_inside(Lowering *l, const Point *point, DimSet along);
Val limit_along(const Lowering *l, const Point *point, const Dim *dim);

/* These count along `dims` in parts of the given lengths, by Dim.index, or in elements if that is
 * NULL. `split_index` takes a count apart, the last dimension changing fastest. */
Val parts_along(Lowering *l, const Dim *dim, const Val *lengths);
Val count_along(Lowering *l, DimSet dims, const Val *lengths, const char *type);
void split_index(Lowering *l, Val index, DimSet dims, const Val *lengths, Point *point);

/* A place in a tile in shared memory. A byte past its line's end is in a later panel. */
typedef struct {
    Val panel, line, byte;
} Place;

/* From the start of a transfer's tile to `inner` of the part that starts at `corner`. Only `inner`
 * is swizzled: a corner is where the swizzle starts afresh, or is for the hardware to swizzle. */
Val layout_offset(const Lowering *l, const Transfer *transfer, Place corner, Place inner);

static inline Val corner_offset(const Lowering *l, const Transfer *transfer, Place corner) {
    return layout_offset(l, transfer, corner, (Place){0});
}

static inline Val swizzled_offset(const Lowering *l, const Transfer *transfer, Place inner) {
    return layout_offset(l, transfer, (Place){0}, inner);
}

/* A number of a transfer's, named after its tensor. */
Val transfer_number(const Lowering *l, const Transfer *transfer, const int *field,
                    const char *what);
Val tile_bytes(const Lowering *l, const Transfer *transfer);
#define LAYOUT(l, transfer, field) transfer_number(l, transfer, &(transfer)->layout.field, #field)
#define TRANSFER(l, transfer, field) transfer_number(l, transfer, &(transfer)->field, #field)

/* ---- In global memory ---- */

/* An access's coordinates in its tensor, and whether those that an index gives are in range. */
typedef struct {
    Val at[EVT_MAX_RANK], exists;
} Location;

Location locate(Lowering *l, const Node *access, const Point *point);

/* By Node.id. */
const Val *compute_indices(Lowering *l, Nodes indices, const Point *point);

/* For Point.loaded: what the indices of these accesses load, unless it changes along `varying`. */
const Val *load_indices(Lowering *l, Nodes accesses, const Point *point, DimSet varying);

/* How many places of a ragged dimension count. */
Val ragged_length(Lowering *l, const Dim *dim, const Point *point);

/* The elements that `count` places along `dim` skip. */
Val elements_along(Lowering *l, const Tensor *tensor, const Dim *dim, Val count);

/* The element that a load or store means, or a reduction's finished result, and how it is held. A
 * pointer must not even be worked out unless its element exists. */
typedef struct {
    Val pointer, exists;
    Val shift; /* of a nibble within its byte, in bits */
} Address;

Address address_at(Lowering *l, const Node *access, const Point *point);
Val address_of_location(Lowering *l, const Tensor *tensor, const Location *location);
Val shift_of_location(const Tensor *tensor, const Location *location);

/* Adds the part of an address that is due to some of the tensor's dimensions. */
Val advance_to_location(Lowering *l, Val address, const Tensor *tensor, const Location *location,
                        DimSet along);

evt_dtype held_as(const Node *access);
const char *held_type(const Node *access); /* of what `load_stored` gives */

/* The element at an address, as it is stored, given what its pointer points to. */
Val as_loaded(Builder *b, const Node *access, Val stored, Address address);
Val load_stored(Lowering *l, const Node *access, const Point *point);
Val read_at(Lowering *l, const Node *access, const Point *point);
void write_at(Lowering *l, const Node *access, const Point *point, Val value);

/* An element of an array in the workspace. `part` counts through all the reduced dimensions, and
 * `warp` tells apart the parts of one span. */
const Val *span_lengths(const Lowering *l, const Temporary *temporary);
Val part_address(Lowering *l, const Temporary *temporary, Val part, const Point *point);
Val temporary_address(Lowering *l, const Temporary *temporary, const Point *point, Val warp);
const char *temporary_name(const Lowering *l, const Temporary *temporary);
const char *temporary_type(const Temporary *temporary);

#endif

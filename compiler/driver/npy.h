/* NumPy's .npy files, versions 1 to 3. */
#ifndef DRIVER_NPY_H
#define DRIVER_NPY_H

#include "driver/system.h"
#include "eval/problem.h"

typedef struct {
    char kind; /* NumPy's letter: f, i, u or b */
    int width; /* of an element, in bytes */
    bool big_endian, fortran_order;
    int rank;
    int64_t shape[EVT_MAX_RANK];
    const uint8_t *elements; /* within the parsed bytes */
} Npy;

static inline Npy npy_matrix(char kind, int width, int64_t rows, int64_t columns,
                             const void *elements) {
    return (Npy){kind, width, .rank = 2, .shape = {rows, columns}, .elements = elements};
}

/* Returns NULL, or else what is wrong, as words that follow the file's name. */
const char *npy_parse(Arena *arena, const char *bytes, size_t length, Npy *npy);

Exit npy_read(Arena *arena, const char *path, Npy *npy);

/* The element at this place in the file. */
Number npy_element(const Npy *npy, int64_t place);

/* The element that would be at this place if the file were in C order. */
Number npy_in_c_order(const Npy *npy, int64_t place);

/* Rounds the elements into an array of the same shape. */
void npy_load(const Npy *npy, const Array *array, const Point *sizes);

/* Whether the array holds what npy_load put there, as it may not if its elements overlap. */
bool npy_equals(const Npy *npy, const Array *array, const Point *sizes);

/* A whole file, for little-endian elements in C order, to be written at `path`. */
Output *npy_output(Arena *arena, const char *path, Npy npy);

/* A whole file for an array. Floats become float32; other types keep their own. */
Text npy_encode(Arena *arena, const Array *array, const Point *sizes);

/* As Python prints a tuple: "(3, 4)" or "(3,)". */
const char *npy_shape_text(Arena *arena, const Npy *npy);

/* ---- Which of a user's values a dtype takes. They are rounded, but never clipped ---- */

/* With all the digits of an i64. */
const char *number_text(Arena *arena, Number value);

/* NULL, or else why not, as in "not a value of i8, which holds whole numbers from -128 to 127". */
const char *range_problem(Arena *arena, evt_dtype dtype, Number value);

/* Refuses the file's first such value. `origin` names the file. */
Exit check_range(Arena *arena, const Npy *npy, evt_dtype dtype, const char *origin);

#endif

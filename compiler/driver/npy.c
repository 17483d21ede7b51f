/* A file is a magic string, a version, the length of the header, the header, and the elements. The
 * header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */
#include "driver/npy.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#define MAGIC "\x93NUMPY"
#define DAMAGED "has a damaged .npy header"

enum { MAGIC_BYTES = 6, VERSION_BYTES = 2, HEADER_ALIGN = 64 };

/* ---- The header ---- */

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t\r\n");
}

/* Where the key's value starts, or an empty string. */
static const char *find_value(const char *header, const char *key) {
    const char *at = strstr(header, key);
    if (!at || !(at = strchr(at, ':'))) return "";
    return skip_spaces(at + 1);
}

static bool is_supported(const Npy *npy) {
    if (npy->kind == 'b') return npy->width == 1;
    if (npy->kind == 'f')
        return npy->width == 2 || npy->width == 4 || npy->width == 8 ||
               npy->width == sizeof(long double);
    return (npy->kind == 'i' || npy->kind == 'u') && is_power_of_two(npy->width) && npy->width <= 8;
}

static const char *parse_type(Arena *arena, const char *at, Npy *npy) {
    if (*at == '[') return "holds records, not plain numbers";
    if (*at != '\'' && *at != '"') return DAMAGED;
    const char *type = ++at;
    npy->big_endian = *at == '>';
    at += strspn(at, "<>|=");
    if (!isalpha((unsigned char)*at)) return DAMAGED;
    npy->kind = *at;
    const long width = strtol(at + 1, NULL, 10);
    npy->width = width > 0 && width <= INT8_MAX ? (int)width : 0;
    if (is_supported(npy)) return NULL;
    const bool raw = npy->kind == 'V' || npy->kind == 'f';
    return format(
        arena, "holds the type '%.*s', which is not one of NumPy's real, integer or bool types%s",
        (int)(at - type) + 1 + (int)strspn(at + 1, "0123456789"), type,
        raw ? "; save bfloat16 or float8 values with .astype('float32')" : "");
}

static const char *parse_shape(const char *at, Npy *npy) {
    if (*at != '(') return DAMAGED;
    for (at = skip_spaces(at + 1); *at != ')'; at += strspn(at, "L, ")) { /* Python 2 wrote 3L */
        if (!isdigit((unsigned char)*at)) return DAMAGED;
        if (npy->rank == EVT_MAX_RANK) return "has more dimensions than a tensor can";
        char *end;
        npy->shape[npy->rank] = strtoll(at, &end, 10);
        if (npy->shape[npy->rank++] > INT32_MAX) return "has a dimension of 2^31 or more";
        at = end;
    }
    return NULL;
}

static const char *parse_header(Arena *arena, const char *header, Npy *npy) {
    const char *order = find_value(header, "fortran_order");
    npy->fortran_order = strncmp(order, "True", 4) == 0;
    if (!npy->fortran_order && strncmp(order, "False", 5) != 0) return DAMAGED;
    const char *problem = parse_type(arena, find_value(header, "descr"), npy);
    return problem ? problem : parse_shape(find_value(header, "shape"), npy);
}

static const char *check_length(Arena *arena, const Npy *npy, size_t present) {
    double needed = npy->width;
    for (int i = 0; i < npy->rank; i++) needed *= (double)npy->shape[i];
    if (needed <= (double)present) return NULL;
    return format(arena, "is cut short: its shape %s needs %.0f bytes of data, and it has %zu",
                  npy_shape_text(arena, npy), needed, present);
}

/* What people give in place of a .npy file, by its first bytes. */
static const struct {
    const char *start, *problem;
} impostors[] = {
    {"PK", "is a zip archive, as .npz and .pt files are; save one array with numpy.save"},
    {"\x1f\x8b", "is compressed with gzip; unpack it first"},
    {"\x80", "is not a .npy file, and may be a pickle; save the array with numpy.save"},
    {"version https://git-lfs", "is a Git LFS pointer; fetch the file with `git lfs pull`"},
};

static bool starts_with(const char *bytes, size_t length, const char *start) {
    return length >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

static const char *identify(const char *bytes, size_t length) {
    if (length == 0) return "is empty";
    for (int i = 0; i < COUNT(impostors); i++)
        if (starts_with(bytes, length, impostors[i].start)) return impostors[i].problem;
    return "is not a .npy file; numpy.save writes one, but savetxt and tofile do not";
}

const char *npy_parse(Arena *arena, const char *bytes, size_t length, Npy *npy) {
    *npy = (Npy){0};
    if (length < MAGIC_BYTES + VERSION_BYTES || !starts_with(bytes, length, MAGIC))
        return identify(bytes, length);
    const int version = (uint8_t)bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return format(arena, "has the unknown .npy version %d", version);

    uint32_t header_bytes = 0;
    const size_t count_bytes = version == 1 ? 2 : 4;
    const size_t header_start = MAGIC_BYTES + VERSION_BYTES + count_bytes;
    if (length >= header_start)
        memcpy(&header_bytes, bytes + header_start - count_bytes, count_bytes);
    const size_t data_start = header_start + header_bytes;
    if (length < data_start) return "is cut short in its header";
    if (starts_with(bytes + data_start - 1, length - data_start + 1, "\r\n"))
        return "was damaged by a change of line endings; copy it again as a binary file";

    Text header = {.arena = arena};
    append_bytes(&header, bytes + header_start, header_bytes);
    npy->elements = (const uint8_t *)bytes + data_start;
    const char *problem = parse_header(arena, text_string(&header), npy);
    return problem ? problem : check_length(arena, npy, length - data_start);
}

Exit npy_read(Arena *arena, const char *path, Npy *npy) {
    Text bytes = {.arena = arena};
    TRY(read_file(path, SIZE_MAX, MAGIC, &bytes));
    const char *problem = npy_parse(arena, text_string(&bytes), bytes.length, npy);
    return problem ? FAIL("'%s' %s", path, problem) : EXIT_OK;
}

const char *npy_shape_text(Arena *arena, const Npy *npy) {
    return format(arena, "(%s%s)", integers_text(arena, npy->shape, npy->rank),
                  npy->rank == 1 ? "," : "");
}

/* ---- Elements ---- */

Number npy_element(const Npy *npy, int64_t place) {
    union {
        uint8_t bytes[sizeof(long double)];
        uint64_t bits;
        float f32;
        double f64;
        long double extended;
    } element = {{0}};
    const uint8_t *stored = npy->elements + place * npy->width;
    for (int i = 0; i < npy->width; i++)
        element.bytes[i] = stored[npy->big_endian ? npy->width - 1 - i : i];
    if (npy->kind == 'b') return element.bits != 0;
    if (npy->kind == 'u') return element.bits;
    if (npy->kind == 'i') {
        const uint64_t sign_bit = UINT64_C(1) << (8 * npy->width - 1);
        return (int64_t)((element.bits ^ sign_bit) - sign_bit);
    }
    if (npy->width == 2) return evt_dtype_decode(EVT_F16, element.bytes);
    return npy->width == 4 ? element.f32 : npy->width == 8 ? element.f64 : element.extended;
}

Number npy_in_c_order(const Npy *npy, int64_t place) {
    if (!npy->fortran_order) return npy_element(npy, place);
    int64_t turned = 0;
    for (int i = npy->rank - 1; i >= 0; place /= npy->shape[i--])
        turned = turned * npy->shape[i] + place % npy->shape[i];
    return npy_element(npy, turned);
}

/* Where the file keeps the tensor's element at these coordinates. */
static int64_t place_of(const Npy *npy, const Tensor *tensor, const Point *at) {
    int64_t place = 0;
    for (int i = 0; i < tensor->rank; i++) {
        const int dim = npy->fortran_order ? tensor->rank - 1 - i : i;
        place = place * npy->shape[dim] + at->along[tensor->dims[dim]->index];
    }
    return place;
}

void npy_load(const Npy *npy, const Array *array, const Point *sizes) {
    for (Walk walk = walk_start(tensor_dims(array->tensor), sizes); !walk.done; walk_next(&walk))
        encode_given(array->tensor->dtype, npy_element(npy, place_of(npy, array->tensor, &walk.at)),
                     array_element(array, &walk.at));
}

bool npy_equals(const Npy *npy, const Array *array, const Point *sizes) {
    const Tensor *tensor = array->tensor;
    for (Walk walk = walk_start(tensor_dims(tensor), sizes); !walk.done; walk_next(&walk)) {
        uint8_t element[sizeof(int64_t)];
        encode_given(tensor->dtype, npy_element(npy, place_of(npy, tensor, &walk.at)), element);
        const uint8_t *held = array_element(array, &walk.at);
        if (dtype_is_nibble(tensor->dtype) ? *element != (*held & NIBBLE)
                                           : memcmp(element, held, dtype_bytes(tensor->dtype)) != 0)
            return false;
    }
    return true;
}

/* ---- Writing ---- */

static char kind_letter(evt_dtype dtype) {
    if (dtype == EVT_BOOL) return 'b';
    if (dtype_kind(dtype) == KIND_FLOAT) return 'f';
    return evt_dtype_describe(dtype)->least < 0 ? 'i' : 'u';
}

static void append_header(Text *file, const Npy *npy) {
    const char *fields = format(
        file->arena, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': %s, }",
        npy->width == 1 ? '|' : '<', npy->kind, npy->width, npy_shape_text(file->arena, npy));
    const int start = MAGIC_BYTES + VERSION_BYTES + sizeof(uint16_t);
    const uint16_t length = round_up(start + (int)strlen(fields) + 1, HEADER_ALIGN) - start;
    append_bytes(file, MAGIC "\1\0", MAGIC_BYTES + VERSION_BYTES);
    append_bytes(file, (const char *)&length, sizeof length);
    append(file, "%-*s\n", length - 1, fields);
}

static Text npy_file(Arena *arena, const Npy *npy) {
    size_t bytes = npy->width;
    for (int i = 0; i < npy->rank; i++) bytes *= npy->shape[i];
    Text file = {.arena = arena};
    append_header(&file, npy);
    append_bytes(&file, (const char *)npy->elements, bytes);
    return file;
}

Output *npy_output(Arena *arena, const char *path, Npy npy) {
    const Text file = npy_file(arena, &npy);
    return MAKE(arena, Output, path, file.bytes, file.length);
}

Text npy_encode(Arena *arena, const Array *array, const Point *sizes) {
    const Tensor *tensor = array->tensor;
    const evt_dtype dtype = dtype_kind(tensor->dtype) == KIND_FLOAT ? EVT_F32
                            : tensor->dtype == EVT_I4               ? EVT_I8
                            : tensor->dtype == EVT_U4               ? EVT_U8
                                                                    : tensor->dtype;
    Npy npy = {.kind = kind_letter(dtype), .width = dtype_bytes(dtype), .rank = tensor->rank};
    for (int i = 0; i < tensor->rank; i++) npy.shape[i] = sizes->along[tensor->dims[i]->index];

    const size_t count = (size_t)point_count(tensor_dims(tensor), sizes);
    uint8_t *elements = arena_alloc(arena, count, npy.width);
    for (Walk walk = walk_start(tensor_dims(tensor), sizes); !walk.done; walk_next(&walk))
        dtype_encode(dtype, array_get(array, &walk.at),
                     elements + place_of(&npy, tensor, &walk.at) * npy.width);
    npy.elements = elements;
    return npy_file(arena, &npy);
}

/* ---- Ranges ---- */

const char *number_text(Arena *arena, Number value) {
    if (isnan(value)) return "nan"; /* whatever its sign */
    return format(arena, value == dtype_round(EVT_I64, value) ? "%.0Lf" : "%.10Lg", value);
}

#include <math.h>

/* A value just past the largest still rounds to it. Halving shows that without saturating. */
static bool fits(evt_dtype dtype, Number value) {
    const double most = evt_dtype_describe(dtype)->most;
    if (isnan(value)) return isnan(dtype_round(dtype, value));
    if (dtype_kind(dtype) != KIND_FLOAT || dtype == EVT_E8M0)
        return dtype_round(dtype, value) == value;
    if (isinf(value)) return dtype != EVT_E4M3 && dtype != EVT_E2M1;
    return !(fabsl(value) > most) || 2 * dtype_round(dtype, fabsl(value) / 2) <= most;
}

const char *range_problem(Arena *arena, evt_dtype dtype, Number value) {
    if (fits(dtype, value)) return NULL;
    const char *name = dtype_name(dtype);
    if (dtype == EVT_BOOL) return format(arena, "not a value of %s, which is 0 or 1", name);
    if (dtype == EVT_E8M0)
        return "not a value of e8m0, which holds the powers of two from 2^-127 to 2^127";
    if (dtype_kind(dtype) == KIND_FLOAT)
        return format(arena, "outside the range of %s, whose largest value is %.8g", name,
                      evt_dtype_describe(dtype)->most);
    return format(arena, "not a value of %s, which holds whole numbers from %.0Lf to %.0Lf", name,
                  dtype_round(dtype, -INFINITY), dtype_round(dtype, INFINITY));
}

static const char *index_text(Arena *arena, const Npy *npy, int64_t place) {
    int64_t index[EVT_MAX_RANK];
    for (int i = 0; i < npy->rank; i++) {
        const int dim = npy->fortran_order ? i : npy->rank - 1 - i;
        index[dim] = place % npy->shape[dim];
        place /= npy->shape[dim];
    }
    return npy->rank ? format(arena, " at [%s]", integers_text(arena, index, npy->rank)) : "";
}

Exit check_range(Arena *arena, const Npy *npy, evt_dtype dtype, const char *origin) {
    uint64_t count = 1;
    for (int i = 0; i < npy->rank; i++) count *= npy->shape[i];
    for (int64_t place = 0; place < (int64_t)count; place++) {
        const Number value = npy_element(npy, place);
        if (fits(dtype, value)) continue;
        return FAIL("%s has %s%s: that is %s", origin, number_text(arena, value),
                    index_text(arena, npy, place), range_problem(arena, dtype, value));
    }
    return EXIT_OK;
}

/* A fault seldom spoils just one element. It spoils a row or a column of a product, or a tile. A
 * sample is drawn in rounds, each of which meets every such line. One more round meets every line
 * of the output in memory, where those are others, as with a head of each token. */
#include "eval/reference.h"

#include "eval/random.h"

/* One round for each end of the lines, and two between. */
enum { LEAST_ROUNDS = 4 };

/* Shorter lines in memory are too many, and are more like single elements. */
enum { LEAST_LINE = 16 };

Sample whole_sample(DimSet outer, DimSet inner, const Point *sizes) {
    return (Sample){outer, inner, sizes, (int64_t)fmin(point_count(outer | inner, sizes), 0x1p62)};
}

void move_to_sampled(const Sample *sample, int64_t index, Point *at) {
    const uint64_t number = sample->numbers ? sample->numbers[index] : (uint64_t)index;
    move_to_number(sample->outer, sample->sizes,
                   move_to_number(sample->inner, sample->sizes, number, at), at);
}

/* Each set of dimensions tells the lines of one family apart. */
typedef VEC(DimSet) Families;

static void add_family(Arena *arena, Families *families, DimSet dims) {
    for (int i = 0; i < families->count; i++)
        if (!(dims & ~families->items[i])) return;
    PUSH(arena, *families, dims);
}

static Families find_families(Arena *arena, const Problem *problem, const Node *store) {
    Families families = {0};
    EACH (node, problem->graph->nodes)
        for (int side = 0; side < 2 && node->type == NODE_PRODUCT; side++)
            add_family(arena, &families, store->dims & node->args[side]->dims);
    for (DimSet rest = store->dims; rest;)
        add_family(arena, &families, (DimSet)1 << take_dim(&rest));
    return families;
}

static DimSet lines_in_memory(const Problem *problem, const Node *store) {
    const Dim *contiguous = contiguous_dim(store->tensor);
    const bool is_long = contiguous && problem->sizes.along[contiguous->index] >= LEAST_LINE;
    return is_long ? store->dims & ~dim_bit(contiguous) : 0;
}

static double count_lines(Families families, const Point *sizes) {
    double lines = 0;
    for (int i = 0; i < families.count; i++) lines += point_count(families.items[i], sizes);
    return lines;
}

double least_sample(const Problem *problem, const Node *store) {
    Arena scratch = {0};
    const double lines = count_lines(find_families(&scratch, problem, store), &problem->sizes);
    arena_free(&scratch);
    const double in_memory = point_count(lines_in_memory(problem, store), &problem->sizes);
    return fmin(LEAST_ROUNDS * lines + in_memory, point_count(store->dims, &problem->sizes));
}

/* Sets a bit for a point in each line. */
static void draw_round(uint64_t *marks, DimSet dims, DimSet lines, const Point *sizes,
                       int64_t round) {
    Random random = {(uint64_t)round << 32 ^ lines};
    for (Walk walk = walk_start(lines, sizes); !walk.done; walk_next(&walk)) {
        for (DimSet rest = dims & ~lines; rest;) {
            const int dim = take_dim(&rest);
            const int64_t size = sizes->along[dim];
            walk.at.along[dim] = round < 2 ? round * (size - 1) : random_below(&random, size);
        }
        const uint64_t number = point_number(dims, sizes, &walk.at);
        marks[number / 64] |= UINT64_C(1) << number % 64;
    }
}

static void list_marks(Arena *arena, const uint64_t *marks, int64_t words, Sample *sample) {
    sample->count = 0;
    for (int64_t i = 0; i < words; i++) sample->count += __builtin_popcountll(marks[i]);
    uint64_t *numbers = NEW(arena, uint64_t, sample->count);
    sample->numbers = numbers;
    for (int64_t i = 0; i < words; i++)
        for (uint64_t rest = marks[i]; rest; rest &= rest - 1)
            *numbers++ = 64 * i + __builtin_ctzll(rest);
}

Sample choose_sample(Arena *arena, const Problem *problem, const Node *store, double count) {
    Sample sample = whole_sample(store->dims, 0, &problem->sizes);
    if (fmax(count, least_sample(problem, store)) >= (double)sample.count) return sample;
    Arena scratch = {0};
    const Families families = find_families(&scratch, problem, store);
    const int64_t words = ceil_div(sample.count, 64);
    const int64_t rounds = (int64_t)fmax(count / count_lines(families, sample.sizes), LEAST_ROUNDS);
    uint64_t *marks = NEW(&scratch, uint64_t, words);
    for (int i = 0; i < families.count; i++)
        for (int64_t round = 0; round < rounds; round++)
            draw_round(marks, store->dims, families.items[i], sample.sizes, round);
    draw_round(marks, store->dims, lines_in_memory(problem, store), sample.sizes, rounds);
    list_marks(arena, marks, words, &sample);
    arena_free(&scratch);
    return sample;
}

/* The waves of a GEMM kernel: a map of its tiles, each in the colour of the wave that computes it,
 * beside the SMs that each wave keeps busy. */
#include "explain/chart.h"
#include <math.h>

/* In pixels. */
enum { TOP = 30, MAP_LEFT = 28, MAP_WIDTH = 400, MAP_HEIGHT = 300, LARGEST_CELL = 36 };
enum { SMS_LEFT = 545, SMS_WIDTH = 396, WAVE_PITCH = 24, WAVE_HEIGHT = 19, DIGIT_WIDTH = 9 };

/* Past these, the map shows a corner, and the list of waves leaves out its middle. */
enum { MOST_DOWN = MAP_HEIGHT, MOST_ACROSS = MAP_WIDTH, MOST_BATCHES = 256, MOST_WAVES = 11 };

typedef struct {
    const Plan *plan;
    double tiles[AXIS_COUNT], clusters[AXIS_COUNT], batches, items, waves;
    double blocks; /* of sorted rows, which are the batch's outermost dimension; or 0 */
    int at_once, sms_per_item, sms;
} Waves;

static Waves waves_of(const Explainer *e, const Start *start) {
    const Plan *plan = start->plan;
    Waves w = {plan,
               .batches = value_at(e, plan->graph, plan->grid.batch),
               .items = value_at(e, plan->graph, plan->grid.items),
               .waves = value_at(e, plan->graph, plan->grid.waves),
               .at_once = clusters_at_once(plan),
               .sms_per_item = cluster_blocks(plan->tile) * (int)start->tiling.splits,
               .sms = plan->target->costs->sm_count};
    for (AxisId id = AXIS_ROWS; id < AXIS_COUNT; id++) {
        w.tiles[id] = value_at(e, plan->graph, plan->grid.tiles[id]);
        w.clusters[id] = value_at(e, plan->graph, plan->grid.clusters[id]);
    }
    const Dim *block = ragged_dim(plan->graph, plan->tile->batch);
    if (block) w.blocks = point_count(dim_bit(block), e->sizes);
    return w;
}

/* The inverse of `locate_block`: neighbouring blocks take their items in turn. */
static double among_blocks(const Waves *w, double item) {
    const double each = w->items / w->blocks, block = floor(item / each);
    const double first = block - fmod(block, SORTED_BLOCKS_TOGETHER);
    const double together = fmin(SORTED_BLOCKS_TOGETHER, w->blocks - first);
    return first * each + fmod(item, each) * together + (block - first);
}

/* From 1. This is the inverse of evt_cell_of. */
static double wave_of_tile(const Waves *w, int batch, const int tile[AXIS_COUNT]) {
    const AxisId axis = w->plan->raster_axis;
    const Axis *axes = w->plan->tile->axes;
    const int size = w->plan->raster_group / axes[axis].cluster;
    const int along = tile[axis] / axes[axis].cluster, sideways = tile[!axis] / axes[!axis].cluster;
    const int group = along / size, first = group * size;
    const double length = w->clusters[axis], breadth = w->clusters[!axis];
    const double depth = fmin(size, length - first);
    const double item = (batch * length + first) * breadth +
                        (group % 2 ? breadth - 1 - sideways : sideways) * depth + (along - first);
    return floor((w->blocks > 0 ? among_blocks(w, item) : item) / w->at_once) + 1;
}

/* Seven pale and six deep, since a prime number seldom falls into step with raster groups. */
static const char *colour_of_wave(double wave) {
    static const char *const colours[] = {"#8fc1f2", "#f5b183", "#93d6a4", "#cfa9ee", "#ecd96f",
                                          "#7fd6d6", "#f2a3c0", "#5f93e8", "#e8854a", "#4fb56f",
                                          "#ad7be0", "#c9ae2c", "#e66f9c"};
    return colours[(int)fmod(wave - 1, COUNT(colours))];
}

static const char *key_of_wave(Arena *arena, double wave) {
    return format(arena, " data-key=\"wave %.0f\"", wave);
}

/* ---- The map of the tiles ---- */

/* A cell is a tile, or part of the gap between two matrices of a batch. */
typedef struct {
    int tiles[AXIS_COUNT], batches; /* that are shown */
    int batches_across;
    int cells[AXIS_COUNT];
    double cell_height, cell_width;
    double *waves; /* by cell, row after row; 0 where there is nothing left to draw */
} TileMap;

static double *wave_at(const TileMap *map, const int cell[AXIS_COUNT]) {
    return &map->waves[cell[AXIS_ROWS] * map->cells[AXIS_COLS] + cell[AXIS_COLS]];
}

static TileMap with_batches_across(TileMap map, int across) {
    map.batches_across = across;
    map.cells[AXIS_ROWS] = (int)ceil_div(map.batches, across) * (map.tiles[AXIS_ROWS] + 1) - 1;
    map.cells[AXIS_COLS] = across * (map.tiles[AXIS_COLS] + 1) - 1;
    map.cell_height = fmin(LARGEST_CELL, (double)MAP_HEIGHT / map.cells[AXIS_ROWS]);
    map.cell_width = fmin(LARGEST_CELL, (double)MAP_WIDTH / map.cells[AXIS_COLS]);
    return map;
}

static double cell_size(TileMap map) {
    return fmin(map.cell_height, map.cell_width);
}

/* The matrices of a batch lie in rows, of the length that gives the largest cells. */
static TileMap lay_out_map(const Waves *w) {
    TileMap map = {
        {(int)fmin(w->tiles[AXIS_ROWS], MOST_DOWN), (int)fmin(w->tiles[AXIS_COLS], MOST_ACROSS)}};
    const int room = (MOST_DOWN + 1) / (map.tiles[AXIS_ROWS] + 1) *
                     ((MOST_ACROSS + 1) / (map.tiles[AXIS_COLS] + 1));
    map.batches = (int)fmin(w->batches, min_int(room, MOST_BATCHES));
    TileMap best = with_batches_across(map, 1);
    for (int across = 2; across <= map.batches; across++)
        if (cell_size(with_batches_across(map, across)) >= cell_size(best))
            best = with_batches_across(map, across);
    return best;
}

static void fill_map(Arena *arena, TileMap *map, const Waves *w) {
    const int down = map->tiles[AXIS_ROWS], across = map->tiles[AXIS_COLS];
    map->waves = NEW(arena, double, (size_t)map->cells[AXIS_ROWS] * (size_t)map->cells[AXIS_COLS]);
    for (int batch = 0; batch < map->batches; batch++) {
        const int top = batch / map->batches_across * (down + 1),
                  left = batch % map->batches_across * (across + 1);
        for (int row = 0; row < down; row++)
            for (int col = 0; col < across; col++)
                *wave_at(map, (int[]){top + row, left + col}) =
                    wave_of_tile(w, batch, (int[]){row, col});
    }
}

typedef struct {
    int corner[AXIS_COUNT], size[AXIS_COUNT];
    double wave;
} Patch;

static bool can_grow(const TileMap *map, const Patch *patch, AxisId axis) {
    int cell[AXIS_COUNT];
    cell[axis] = patch->corner[axis] + patch->size[axis];
    if (cell[axis] == map->cells[axis]) return false;
    for (int i = 0; i < patch->size[!axis]; i++) {
        cell[!axis] = patch->corner[!axis] + i;
        if (*wave_at(map, cell) != patch->wave) return false;
    }
    return true;
}

/* Takes a rectangle of one wave off the map. A wave is a few of these in each raster group, which
 * keeps the picture small however many tiles there are. */
static Patch take_patch(TileMap *map, int row, int col, AxisId raster_axis) {
    Patch patch = {{row, col}, {1, 1}, *wave_at(map, (int[]){row, col})};
    while (can_grow(map, &patch, raster_axis)) patch.size[raster_axis]++;
    while (can_grow(map, &patch, !raster_axis)) patch.size[!raster_axis]++;
    for (int i = 0; i < patch.size[AXIS_ROWS]; i++)
        for (int j = 0; j < patch.size[AXIS_COLS]; j++)
            *wave_at(map, (int[]){row + i, col + j}) = 0;
    return patch;
}

static void label_patch(Text *out, const TileMap *map, Patch patch) {
    const char *number = format(out->arena, "%.0f", patch.wave);
    const double width = patch.size[AXIS_COLS] * map->cell_width,
                 height = patch.size[AXIS_ROWS] * map->cell_height;
    if (width < DIGIT_WIDTH * ((double)strlen(number) + 1) + 3 || height < 16) return;
    /* Its outline hides the seams behind it. */
    const char *style =
        format(out->arena,
               " fill=\"" DARK_INK
               "\" stroke=\"%s\" stroke-width=\"5\" paint-order=\"stroke\"" CENTRED BOLD,
               colour_of_wave(patch.wave));
    put_label(out, MAP_LEFT + patch.corner[AXIS_COLS] * map->cell_width + width / 2,
              TOP + patch.corner[AXIS_ROWS] * map->cell_height + height / 2 + 5, style, number);
}

/* Lines in the page's colour, `step` apart along x or else y, unless they would crowd. */
static void put_seams(Text *out, int left, double width, double height, double step, bool along_x) {
    if (step < 3) return;
    append(out, "<path class=\"seam\" stroke=\"#fff\" stroke-width=\"0.6\" d=\"");
    for (int i = 1; (i + 0.5) * step < (along_x ? width : height); i++)
        if (along_x)
            append(out, "M%.4g %dv%.4g", left + i * step, TOP, height);
        else
            append(out, "M%d %.4gh%.4g", left, TOP + i * step, width);
    append(out, "\"/>\n");
}

static const char *axis_label(Arena *arena, const Waves *w, const TileMap *map, AxisId id) {
    const Axis *axis = &w->plan->tile->axes[id];
    if (axis->dim->implied) return "a vector";
    return format(arena, "%s: %s%s of %d",
                  names_text(w->plan->graph, axis_dims(w->plan->tile, id) | axis->outer),
                  map->tiles[id] < w->tiles[id] ? format(arena, "the first %d of ", map->tiles[id])
                                                : "",
                  counted(arena, w->tiles[id], "tile"), axis->length);
}

static void put_map(Text *out, const Waves *w, TileMap *map) {
    Arena *arena = out->arena;
    const double width = map->cells[AXIS_COLS] * map->cell_width,
                 height = map->cells[AXIS_ROWS] * map->cell_height;
    Text labels = {.arena = arena};
    fill_map(arena, map, w);
    put_label(out, MAP_LEFT, TOP - 12, BOLD, "The output's tiles, by wave");
    append(out,
           "<g class=\"tiles\" transform=\"translate(%d %d) scale(%.4g %.4g)\" "
           "shape-rendering=\"crispEdges\">\n",
           MAP_LEFT, TOP, map->cell_width, map->cell_height);
    for (int row = 0; row < map->cells[AXIS_ROWS]; row++) {
        for (int col = 0; col < map->cells[AXIS_COLS]; col++) {
            if (*wave_at(map, (int[]){row, col}) == 0) continue;
            const Patch patch = take_patch(map, row, col, w->plan->raster_axis);
            put_bar(out, col, row, patch.size[AXIS_COLS], patch.size[AXIS_ROWS],
                    colour_of_wave(patch.wave), key_of_wave(arena, patch.wave));
            label_patch(&labels, map, patch);
        }
    }
    append(out, "</g>\n");
    put_seams(out, MAP_LEFT, width, height, map->cell_width, true);
    put_seams(out, MAP_LEFT, width, height, map->cell_height, false);
    append(out, "%s", text_string(&labels));
    put_label(out, MAP_LEFT, TOP + height + 19, "",
              format(arena, "across, %s", axis_label(arena, w, map, AXIS_COLS)));
    put_label(out, MAP_LEFT, TOP + height + 38, "",
              format(arena, "down, %s", axis_label(arena, w, map, AXIS_ROWS)));
    if (w->batches > 1)
        put_label(
            out, MAP_LEFT, TOP + height + 57, "",
            format(arena, "a matrix for each %s: %s%s",
                   names_text(w->plan->graph, w->plan->tile->batch),
                   map->batches < w->batches ? format(arena, "the first %d of ", map->batches) : "",
                   count_text(arena, w->batches)));
}

/* ---- The SMs of each wave ---- */

/* At vast sizes the counts are rounded, so the difference may be out of range. */
static int busy_sms(const Waves *w, double wave) {
    const double items = fmax(1, fmin(w->items - (wave - 1) * w->at_once, w->at_once));
    return min_int((int)items * w->sms_per_item, w->sms);
}

static void put_wave(Text *out, const Waves *w, double wave, int top) {
    const double busy = (double)SMS_WIDTH * busy_sms(w, wave) / w->sms;
    put_label(out, SMS_LEFT - 8, top + 14, FLUSH_RIGHT,
              wave < 1e4 ? format(out->arena, "wave %.0f", wave) : "last wave");
    put_bar(out, SMS_LEFT, top, busy, WAVE_HEIGHT, colour_of_wave(wave),
            key_of_wave(out->arena, wave));
    if (busy < SMS_WIDTH)
        put_bar(out, SMS_LEFT + busy, top, SMS_WIDTH - busy, WAVE_HEIGHT, "#56606e",
                " class=\"idle\"");
}

static void put_sms(Text *out, const Waves *w, int rows) {
    Arena *arena = out->arena;
    const int bottom = TOP + rows * WAVE_PITCH, busy = busy_sms(w, w->waves);
    const int gap = w->waves > rows ? rows - 2 : -1;
    put_label(out, SMS_LEFT, TOP - 12, BOLD, format(arena, "The %d SMs, wave by wave", w->sms));
    for (int row = 0; row < rows; row++)
        if (row != gap)
            put_wave(out, w, row == rows - 1 ? w->waves : row + 1, TOP + row * WAVE_PITCH);
    put_seams(out, SMS_LEFT, SMS_WIDTH, bottom - TOP, (double)SMS_WIDTH / w->sms, true);
    if (gap >= 0)
        put_label(out, SMS_LEFT + SMS_WIDTH / 2.0, TOP + gap * WAVE_PITCH + 14, CENTRED,
                  format(arena, "%s more like these", count_text(arena, w->waves - rows + 1)));
    put_label(out, SMS_LEFT, bottom + 14, "", format(arena, "%d busy", busy));
    put_label(out, SMS_LEFT + SMS_WIDTH, bottom + 14, FLUSH_RIGHT BOLD,
              format(arena, "%d idle in the last wave", w->sms - busy));
}

void put_waves(Text *out, const Explainer *e, const Start *start) {
    const Waves w = waves_of(e, start);
    TileMap map = lay_out_map(&w);
    const int rows = (int)fmin(w.waves, MOST_WAVES);
    const int map_height =
        (int)(map.cells[AXIS_ROWS] * map.cell_height) + (w.batches > 1 ? 65 : 46);
    open_chart(out, "waves", format(e->arena, "The waves%s", of_kernel(e, start)),
               TOP + max_int(map_height, rows * WAVE_PITCH + 22));
    put_map(out, &w, &map);
    put_sms(out, &w, rows);
    append(out,
           "</svg><figcaption>A colour is a wave, and idle SMs are dark grey. Point at a wave "
           "to see all of it. No SM waits for the others: each takes its next work tile as "
           "soon as it is free.%s</figcaption></figure>\n",
           w.blocks > 0             ? " This is the most blocks of sorted rows that there can be."
           : has_ragged_sum(w.plan) ? " This is for groups of equal size."
                                    : "");
}

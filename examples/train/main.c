/* Trains mlp.evt to tell which quadrant a point lies in, opposite quadrants counting as one class.
 * No single matmul can learn that. mlp_forward and mlp_backward come from `evtc grad`. */
#include "mlp.grad.evt.h"
#include "sgd.evt.h"

#include <evt/dtype.h>
#include <evt_device.h>
#include <stdio.h>
#include <stdlib.h>

/* Rows of bf16 take 16 bytes at least, so a point is padded to K = 8. */
enum { M = 64, K = 8, H = 32, C = 2, STEPS = 40 };

static void check(evt_status status) {
    if (status == EVT_OK) return;
    fprintf(stderr, "%s\n", evt_last_error());
    exit(1);
}

/* A copy of `host`, unless that is NULL. */
static void *on_device(const void *host, size_t bytes) {
    void *device;
    check(evt_alloc(&device, bytes));
    if (host) check(evt_upload(device, host, bytes));
    return device;
}

static void *floats(size_t count) {
    return on_device(NULL, count * sizeof(float));
}

/* From -1 to 1, and the same with every C library. */
static float draw(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) / (1 << 23) - 1;
}

/* Weights, with room for their gradient. Each step updates them in place. */
static sgd_args parameter(int count, float scale) {
    float values[count];
    for (int i = 0; i < count; i++) values[i] = draw() * scale;
    void *w = on_device(values, sizeof values);
    return (sgd_args){.N = count, .w = w, .dw = floats(count), .rate = 1, .new_w = w};
}

static void make_points(mlp_forward_args *args) {
    static uint16_t x[M][K];
    static int32_t label[M];
    for (int m = 0; m < M; m++) {
        for (int k = 0; k < 2; k++)
            evt_dtype_encode(EVT_BF16, (m >> k & 1 ? 1 : -1) + 0.7 * draw(), &x[m][k]);
        label[m] = (m ^ m >> 1) & 1;
    }
    args->x = on_device(x, sizeof x);
    args->label = on_device(label, sizeof label);
}

int main(void) {
    const sgd_args w1 = parameter(H * K, 1), b1 = parameter(H, 0), w2 = parameter(C * H, 0.1F);

    /* mlp.grad.evt says what the forward kernel saves: here z, its GELU, top and log_total. */
    mlp_forward_args f = {.M = M, .K = K, .H = H, .C = C, .w1 = w1.w, .b1 = b1.w, .w2 = w2.w};
    make_points(&f);
    f.loss = floats(1), f.correct = on_device(NULL, sizeof(int32_t));
    f.z = floats(M * H), f.gelu_bf16 = floats(M * H), f.top = floats(M), f.log_total = floats(M);
    f.workspace_size = mlp_forward_workspace_size(&f);
    f.workspace = on_device(NULL, f.workspace_size);

    mlp_backward_args b = {.M = M, .K = K, .H = H, .C = C, .x = f.x, .label = f.label, .w2 = f.w2};
    b.dloss = on_device(&(float){1}, sizeof(float));
    b.z = f.z, b.gelu_bf16 = f.gelu_bf16, b.top = f.top, b.log_total = f.log_total;
    b.dw1 = (void *)w1.dw, b.db1 = (void *)b1.dw, b.dw2 = (void *)w2.dw;
    b.workspace_size = mlp_backward_workspace_size(&b);
    b.workspace = on_device(NULL, b.workspace_size);

    for (int step = 0; step < STEPS; step++) {
        float loss;
        check(mlp_forward(&f, NULL));
        check(mlp_backward(&b, NULL));
        check(sgd(&w1, NULL)), check(sgd(&b1, NULL)), check(sgd(&w2, NULL));
        check(evt_download(&loss, f.loss, sizeof loss));
        if (step % 10 == 0) printf("step %2d: loss %.3f\n", step, loss);
    }

    int32_t correct;
    check(mlp_forward(&f, NULL));
    check(evt_download(&correct, f.correct, sizeof correct));
    printf("%d of %d results are right\n", correct, M);
    return correct != M;
}

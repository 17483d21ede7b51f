#include "eval/parallel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { NANOSECONDS_PER_THREAD = 1000000 };

typedef struct {
    Task task;
    void *context;
    int64_t count;
    _Atomic int64_t next;
    _Atomic int workers;
} Queue;

int count_workers(void) {
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
    return cores < 1 ? 1 : cores > MAX_WORKERS ? MAX_WORKERS : (int)cores;
}

static void *work(void *shared) {
    Queue *queue = shared;
    const int worker = queue->workers++;
    for (int64_t number; (number = queue->next++) < queue->count;)
        queue->task(queue->context, worker, number);
    return NULL;
}

/* If a thread cannot be started, the others do its share. */
void run_in_parallel(Task task, void *context, int64_t count, double nanoseconds) {
    Queue queue = {task, context, count};
    const double worthwhile = nanoseconds / NANOSECONDS_PER_THREAD;
    const int most = worthwhile < 2 ? 1 : count_workers();
    pthread_t threads[MAX_WORKERS];
    int started = 0;
    while (started + 1 < most && started + 1 < worthwhile &&
           pthread_create(&threads[started], NULL, work, &queue) == 0)
        started++;
    work(&queue);
    while (started) pthread_join(threads[--started], NULL);
}

#include "device/ops.h"

#include <pthread.h>
#include <stdatomic.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint generation;

void bg_devices_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void bg_devices_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

unsigned bg_fork_generation(void)
{
    return generation;
}

static void enter_child(void)
{
    generation++;
    bg_devices_unlock();
}

/* Callers take this lock after their own, so a fork must too, or the two could deadlock. A fork
 * runs its handlers in reverse order, so this one is registered before any other. */
__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(bg_devices_lock, bg_devices_unlock, enter_child);
}

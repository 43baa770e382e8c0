/* bg_device_when_idle. Each device has a thread of its own, so a busy one holds up no other. One
 * wait serves every request that came before it began. */
#include "device/device.h"
#include "device/ops.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

typedef struct request {
    bg_link link;
    void (*done)(void *arg);
    void *arg;
} request;

typedef struct watcher {
    bg_link link;
    bg_device *device;
    unsigned generation; /* a forked child lacks the thread, so it makes a watcher of its own */
    bool has_thread;
    sem_t wake;
    bg_list requests;
} watcher;

static bg_list watchers;

static void serve(watcher *self)
{
    bg_devices_lock();
    bg_list batch = self->requests;
    self->requests = (bg_list){0};
    bg_devices_unlock();
    if (batch.count)
        self->device->ops->wait_until_idle(self->device);
    BG_LIST_EACH (each, &batch, request, link) {
        each->done(each->arg);
        free(each);
    }
}

static void *watch(void *arg)
{
    watcher *self = arg;
    pthread_setname_np(pthread_self(), "barge-idle");
    for (;;)
        if (sem_wait(&self->wake) == 0)
            serve(self);
    return NULL;
}

/* The thread blocks every signal, so that the application's own threads get them. */
static bool start_thread(watcher *self)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, watch, self) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static watcher *watcher_of(bg_device *device)
{
    BG_LIST_EACH (each, &watchers, watcher, link)
        if (each->device == device && each->generation == bg_fork_generation())
            return each;
    watcher *made = BG_NEW(watcher);
    *made = (watcher){.device = device, .generation = bg_fork_generation()};
    sem_init(&made->wake, 0, 0);
    bg_list_append(&watchers, &made->link);
    return made;
}

barge_status bg_device_wait(bg_device *device, barge_error *err)
{
    if (!device->ops->wait_until_idle)
        return BARGE_OK;
    BG_TRY(bg_check_fork(device, err));
    device->ops->wait_until_idle(device);
    /* That wait reports nothing, while this one fails if the work did. */
    return bg_stream_wait(device, BARGE_STREAM_LEGACY, err);
}

void bg_device_when_idle(bg_device *device, void (*done)(void *arg), void *arg)
{
    if (!device->ops->wait_until_idle || bg_check_fork(device, NULL) != BARGE_OK) {
        done(arg);
        return;
    }
    request *made = BG_NEW(request);
    *made = (request){.done = done, .arg = arg};
    bg_devices_lock();
    watcher *self = watcher_of(device);
    bg_list_append(&self->requests, &made->link);
    bool has_thread = self->has_thread = self->has_thread || start_thread(self);
    bg_devices_unlock();
    /* If no thread could start, the caller waits. Otherwise `done` would come early or never. */
    if (has_thread)
        sem_post(&self->wake);
    else
        serve(self);
}

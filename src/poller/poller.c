#include "poller/poller.h"

#include "base/checked.h"
#include "base/list.h"
#include "poller/fiber.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define MAX_SPARE_FIBERS 8
#define MAX_EVENTS 64

/* It lasts while a call has used its socket, or that has something left to write. */
typedef struct watch {
    bg_link link;
    bg_served_socket socket;
    uint32_t events; /* 0: it is not in the epoll set */
    size_t num_calls;
} watch;

struct barge_poller {
    int fd, event_fd, timer_fd; /* the first is an epoll set of the others and of the sockets */
    pid_t process;
    pthread_mutex_t turn; /* held while a call runs. It guards all up to `lock` */
    bg_list calls, complete, watches;
    bg_time timer_at;
    bg_fiber *spare[MAX_SPARE_FIBERS];
    size_t num_spare;
    pthread_mutex_t lock; /* for the rest. No other lock is taken after it */
    bg_list woken;
    bool is_in_turn, is_signalled;
};

struct barge_call {
    barge_poller *poller;
    void *user;
    bg_link link, complete_link, woken_link;
    enum { UNDER_WAY, COMPLETE, FINISHING, CANCELLED } state;
    bool is_held;
    bg_fiber *fiber; /* NULL once the function has returned */
    bg_call_function *function;
    const void *arg;
    watch *watch;
    bg_time sleeps_until;
    barge_status status;
    barge_output result;
    barge_error error;
};

static _Thread_local barge_call *current;

static barge_status open_descriptors(barge_poller *poller, barge_error *err)
{
    poller->fd = epoll_create1(EPOLL_CLOEXEC);
    poller->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    poller->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    struct epoll_event readable = {.events = EPOLLIN};
    if (poller->fd < 0 || poller->event_fd < 0 || poller->timer_fd < 0 ||
        epoll_ctl(poller->fd, EPOLL_CTL_ADD, poller->event_fd, &readable) != 0 ||
        epoll_ctl(poller->fd, EPOLL_CTL_ADD, poller->timer_fd, &readable) != 0)
        return bg_fail_errno(err, "cannot make a poller");
    return BARGE_OK;
}

barge_status barge_poller_new(barge_poller **poller, barge_error *err)
{
    if (!poller)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the poller is NULL");
    barge_poller *made = BG_NEW(barge_poller);
    *made = (barge_poller){.process = getpid(),
                           .turn = PTHREAD_MUTEX_INITIALIZER,
                           .timer_at = BG_NEVER,
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    barge_status status = open_descriptors(made, err);
    if (status == BARGE_OK)
        *poller = made;
    else
        barge_poller_free(made);
    return status;
}

int barge_poller_fd(const barge_poller *poller)
{
    return poller ? poller->fd : -1;
}

/* A forked child shares the descriptors, and the locks may be held, so it touches nothing. */
static bool is_inherited(const barge_poller *poller)
{
    return poller->process != getpid();
}

static barge_status fail_inherited(barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT,
                   "the poller was made before a fork, and only the parent process can use it");
}

static bool set_events(barge_poller *poller, watch *watched, uint32_t events)
{
    int change = !events ? EPOLL_CTL_DEL : watched->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watched};
    if (events != watched->events && epoll_ctl(poller->fd, change, watched->socket.fd, &event) != 0)
        return false;
    watched->events = events;
    return true;
}

static void free_watch(barge_poller *poller, watch *watched)
{
    set_events(poller, watched, 0);
    bg_list_remove(&watched->link);
    watched->socket.service->release(watched->socket.owner);
    free(watched);
}

static watch *find_watch(barge_poller *poller, const bg_served_socket *socket)
{
    BG_LIST_EACH (watched, &poller->watches, watch, link)
        if (watched->socket.owner == socket->owner)
            return watched;
    watch *made = BG_NEW(watch);
    made->socket = *socket;
    socket->service->retain(socket->owner);
    bg_list_append(&poller->watches, &made->link);
    return made;
}

/* `watched` may be NULL. */
static void set_watch(barge_call *call, watch *watched)
{
    if (call->watch)
        call->watch->num_calls--;
    if (watched)
        watched->num_calls++;
    call->watch = watched;
}

/* With the lock held. */
static void set_signal(barge_poller *poller, bool is_signalled)
{
    eventfd_t count;
    if (is_signalled && !poller->is_signalled)
        eventfd_write(poller->event_fd, 1);
    else if (!is_signalled && poller->is_signalled)
        eventfd_read(poller->event_fd, &count);
    poller->is_signalled = is_signalled;
}

static void begin_turn(barge_poller *poller)
{
    pthread_mutex_lock(&poller->turn);
    pthread_mutex_lock(&poller->lock);
    poller->is_in_turn = true;
    pthread_mutex_unlock(&poller->lock);
}

/* Leaves the descriptor readable for exactly as long as there is something to do. */
static void end_turn(barge_poller *poller)
{
    BG_LIST_EACH (watched, &poller->watches, watch, link) {
        uint32_t events = watched->socket.service->serve(watched->socket.owner, false);
        if (watched->num_calls || events & EPOLLOUT)
            set_events(poller, watched, events);
        else
            free_watch(poller, watched);
    }
    pthread_mutex_lock(&poller->lock);
    poller->is_in_turn = false;
    set_signal(poller, poller->woken.count || poller->complete.count);
    pthread_mutex_unlock(&poller->lock);
    pthread_mutex_unlock(&poller->turn);
}

void bg_call_wake(barge_call *call)
{
    barge_poller *poller = call->poller;
    pthread_mutex_lock(&poller->lock);
    if (!call->woken_link.list)
        bg_list_append(&poller->woken, &call->woken_link);
    if (!poller->is_in_turn)
        set_signal(poller, true);
    pthread_mutex_unlock(&poller->lock);
}

static void set_timer(barge_poller *poller, bg_time at)
{
    struct itimerspec once = {.it_value = bg_timespec(at == BG_NEVER ? 0 : bg_max(at, 1))};
    timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME, &once, NULL);
    poller->timer_at = at;
}

/* The timer is left alone when a call ends early, so it may find nothing due. */
static void wake_those_due(barge_poller *poller)
{
    bg_time now = bg_now(), next = BG_NEVER;
    if (now < poller->timer_at)
        return;
    BG_LIST_EACH (call, &poller->calls, barge_call, link)
        if (call->sleeps_until <= now)
            bg_call_wake(call);
        else
            next = bg_min(next, call->sleeps_until);
    set_timer(poller, next);
}

static void become_complete(barge_call *call)
{
    if (call->state != UNDER_WAY)
        return;
    call->state = COMPLETE;
    bg_list_append(&call->poller->complete, &call->complete_link);
}

static void run_function(void *arg)
{
    barge_call *call = arg;
    call->status = call->function(call->arg, &call->result, &call->error);
}

/* Runs the call until it yields or returns. */
static void carry_on(barge_call *call, bool is_new)
{
    barge_poller *poller = call->poller;
    BG_ASSERT(!current);
    current = call;
    call->sleeps_until = BG_NEVER;
    bool has_returned =
        is_new ? bg_fiber_run(call->fiber, run_function, call) : bg_fiber_resume(call->fiber);
    current = NULL;
    if (!has_returned)
        return;
    if (poller->num_spare < MAX_SPARE_FIBERS)
        poller->spare[poller->num_spare++] = BG_TAKE(call->fiber);
    else
        bg_fiber_free(BG_TAKE(call->fiber));
    become_complete(call);
}

barge_call *bg_call_start(barge_poller *poller, void *user, bg_call_function *function,
                          const void *arg)
{
    if (!poller)
        return NULL;
    barge_call *call = BG_NEW(barge_call);
    *call = (barge_call){
        .poller = poller, .user = user, .function = function, .arg = arg, .sleeps_until = BG_NEVER};
    if (is_inherited(poller))
        return call;
    begin_turn(poller);
    bg_list_append(&poller->calls, &call->link);
    if (poller->num_spare)
        call->fiber = poller->spare[--poller->num_spare];
    else
        call->status = bg_fiber_new(&call->fiber, &call->error);
    if (call->fiber)
        carry_on(call, true);
    else
        become_complete(call);
    end_turn(poller);
    return call;
}

static barge_call *take_woken(barge_poller *poller)
{
    pthread_mutex_lock(&poller->lock);
    barge_call *call = BG_ITEM(poller->woken.first, barge_call, woken_link);
    if (call)
        bg_list_remove(&call->woken_link);
    pthread_mutex_unlock(&poller->lock);
    return call;
}

/* The sockets come first, so that a reply that has come is never taken for a timeout. */
static void look_for_news(barge_poller *poller)
{
    struct epoll_event events[MAX_EVENTS];
    int count = epoll_wait(poller->fd, events, MAX_EVENTS, 0);
    for (int i = 0; i < count; i++) {
        const watch *watched = events[i].data.ptr;
        if (watched)
            watched->socket.service->serve(watched->socket.owner, true);
    }
    if (count < MAX_EVENTS)
        wake_those_due(poller);
}

barge_call *barge_poller_next(barge_poller *poller)
{
    if (!poller || is_inherited(poller))
        return NULL;
    begin_turn(poller);
    if (!poller->complete.count)
        look_for_news(poller);
    for (barge_call *woken; (woken = take_woken(poller));)
        if (woken->state == UNDER_WAY)
            carry_on(woken, false);
    barge_call *call = BG_ITEM(poller->complete.first, barge_call, complete_link);
    if (call)
        bg_list_remove(&call->complete_link);
    end_turn(poller);
    return call;
}

void *barge_call_user(const barge_call *call)
{
    return call ? call->user : NULL;
}

/* Runs the function to its end, and takes the call out of its poller. */
static void end_call(barge_call *call, bool is_cancelled)
{
    barge_poller *poller = call->poller;
    begin_turn(poller);
    call->state = is_cancelled ? CANCELLED : FINISHING;
    if (call->fiber)
        carry_on(call, false);
    BG_ASSERT(!call->fiber);
    /* Until the daemon reads of the cancel it keeps the table from others, and the caller may never
     * come back to this poller. */
    if (is_cancelled && call->watch)
        call->watch->socket.service->write_rest(call->watch->socket.owner);
    set_watch(call, NULL);
    bg_list_remove(&call->link);
    bg_list_remove(&call->complete_link);
    pthread_mutex_lock(&poller->lock);
    bg_list_remove(&call->woken_link);
    pthread_mutex_unlock(&poller->lock);
    end_turn(poller);
}

barge_status barge_call_finish(barge_call *call, barge_output *result, barge_error *err)
{
    if (!call)
        return bg_fail(err, BARGE_INVALID_INPUT, "the call is NULL");
    if (is_inherited(call->poller))
        return fail_inherited(err);
    end_call(call, false);
    barge_status status = call->status;
    if (status != BARGE_OK)
        bg_error_copy(err, &call->error);
    else if (result)
        *result = call->result;
    free(call);
    return status;
}

void barge_call_cancel(barge_call *call)
{
    if (!call || is_inherited(call->poller))
        return;
    end_call(call, true);
    free(call);
}

void barge_poller_free(barge_poller *poller)
{
    if (!poller)
        return;
    bool is_own = !is_inherited(poller);
    /* Newest first, so that a table which one call gives back is not handed to a later one. */
    while (is_own && poller->calls.last)
        barge_call_cancel(BG_ITEM(poller->calls.last, barge_call, link));
    while (is_own && poller->watches.first)
        free_watch(poller, BG_ITEM(poller->watches.first, watch, link));
    while (is_own && poller->num_spare)
        bg_fiber_free(poller->spare[--poller->num_spare]);
    const int fds[] = {poller->fd, poller->event_fd, poller->timer_fd};
    BG_EACH (fd, fds, sizeof fds / sizeof *fds)
        if (*fd >= 0)
            close(*fd);
    free(poller);
}

barge_call *bg_current_call(void)
{
    return current;
}

bool bg_call_yields(void)
{
    return current && current->state != FINISHING && !current->is_held;
}

void bg_call_hold(bool is_held)
{
    if (current)
        current->is_held = is_held;
}

/* A call may go on on another thread, so nothing reads `current` again after a yield. */
static barge_status check_cancelled(const barge_call *call, barge_error *err)
{
    if (call && call->state == CANCELLED)
        return bg_fail(err, BARGE_INTERRUPTED, "the call was cancelled");
    return BARGE_OK;
}

barge_status bg_call_sleep(const bg_served_socket *socket, bg_time until, barge_error *err)
{
    barge_call *call = current;
    BG_TRY(check_cancelled(call, err));
    BG_ASSERT(call->state == UNDER_WAY);
    if (socket)
        set_watch(call, find_watch(call->poller, socket));
    if (socket && !call->watch->events && !set_events(call->poller, call->watch, EPOLLIN))
        return bg_fail_errno(err, "cannot watch the daemon's socket");
    call->sleeps_until = until;
    if (until < call->poller->timer_at)
        set_timer(call->poller, until);
    bg_fiber_yield(call->fiber);
    return check_cancelled(call, err);
}

barge_status bg_call_await_finish(barge_error *err)
{
    barge_call *call = current;
    if (call && call->state == UNDER_WAY) {
        become_complete(call);
        bg_fiber_yield(call->fiber);
    }
    return check_cancelled(call, err);
}

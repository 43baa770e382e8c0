/* libevent serves HTTP on a thread of its own, so that no stranger's bytes are parsed on the
 * daemon's loop. For each request that thread asks the loop for its reports, which makes /healthz
 * a test of the loop too. */
#include "daemon/admin/metrics.h"

#include "base/memory.h"
#include "base/text.h"
#include "net/link/address.h"
#include "net/link/descriptors.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 5
#define MAX_HEADER_BYTES 16384
/* libevent counts events, not connections: each connection has at least one. */
#define MAX_EVENTS 128
#define PAUSE_MICROSECONDS 100000

struct bg_metrics {
    bg_metrics_source source;
    char address[BG_ADDRESS_TEXT_SIZE];
    uv_async_t wake_loop;
    pthread_t thread;
    int stop_fd;

    /* The HTTP thread's, while it runs. */
    struct event_base *base;
    struct evhttp *http;
    struct evconnlistener *listener;
    struct event *stop, *resume;

    uv_mutex_t lock;
    uv_cond_t answered;
    bool is_stopping, wants_shuffles;
    bg_metrics_reports reports;
};

/* libevent gives a listener's error callback no argument of ours. */
static _Thread_local bg_metrics *served;

static void drop_reports(bg_metrics_reports *reports)
{
    barge_report_free(reports->stats);
    barge_report_free(reports->peers);
    barge_report_free(reports->shuffles);
    *reports = (bg_metrics_reports){0};
}

static void answer_on_loop(uv_async_t *wake_loop)
{
    bg_metrics *metrics = BG_CONTAINER(wake_loop, bg_metrics, wake_loop);
    uv_mutex_lock(&metrics->lock);
    bool wants_shuffles = metrics->wants_shuffles;
    uv_mutex_unlock(&metrics->lock);
    metrics->source.ask(metrics->source.owner, wants_shuffles);
}

void bg_metrics_answer(bg_metrics *metrics, bg_metrics_reports reports)
{
    uv_mutex_lock(&metrics->lock);
    drop_reports(&metrics->reports);
    metrics->reports = reports;
    uv_cond_signal(&metrics->answered);
    uv_mutex_unlock(&metrics->lock);
}

/* Gives NULLs if the loop does not answer in time. The caller drops the reports. */
static bg_metrics_reports ask_loop(bg_metrics *metrics, bool wants_shuffles)
{
    uv_mutex_lock(&metrics->lock);
    drop_reports(&metrics->reports);
    metrics->wants_shuffles = wants_shuffles;
    uv_async_send(&metrics->wake_loop);
    while (!metrics->reports.stats && !metrics->is_stopping)
        if (uv_cond_timedwait(&metrics->answered, &metrics->lock, TIMEOUT_SECONDS * 1000000000ull))
            break;
    bg_metrics_reports reports = metrics->reports;
    metrics->reports = (bg_metrics_reports){0};
    uv_mutex_unlock(&metrics->lock);
    return reports;
}

/* Frees `body`. */
static void reply(struct evhttp_request *request, int code, const char *type, bg_writer *body)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "Connection", "close");
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body->data, body->size);
    evhttp_send_reply(request, code, NULL, NULL);
    bg_writer_free(body);
}

static void reply_with_line(struct evhttp_request *request, int code, const char *line)
{
    bg_writer body = {0};
    bg_put_format(&body, "%s\n", line);
    reply(request, code, "text/plain; charset=utf-8", &body);
}

static void serve(struct evhttp_request *request, void *metrics)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    bool wants_health = path && strcmp(path, "/healthz") == 0;
    if (!wants_health && !(path && strcmp(path, "/metrics") == 0)) {
        reply_with_line(request, HTTP_NOTFOUND, "try /metrics or /healthz");
        return;
    }
    BG_SCOPED(drop_reports) bg_metrics_reports reports = ask_loop(metrics, !wants_health);
    if (!reports.stats) {
        reply_with_line(request, HTTP_SERVUNAVAIL, "not responding");
    } else if (wants_health) {
        const barge_value *value = barge_report_find(reports.stats, 0, "state");
        const char *state = value ? value->text : "unknown";
        reply_with_line(request, strcmp(state, "serving") == 0 ? HTTP_OK : HTTP_SERVUNAVAIL, state);
    } else {
        bg_writer page = {0};
        bg_put_metrics_page(&page, &reports);
        reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", &page);
    }
}

/* Callers then wait in the kernel's queue, where they cost the daemon no descriptor. */
static void pause_accepting(struct evconnlistener *listener, void *unused __attribute__((unused)))
{
    evconnlistener_disable(listener);
    event_add(served->resume, &(struct timeval){.tv_usec = PAUSE_MICROSECONDS});
}

static bool is_crowded(bg_metrics *metrics)
{
    return event_base_get_num_events(metrics->base, EVENT_BASE_COUNT_ADDED) >= MAX_EVENTS;
}

static void resume_accepting(evutil_socket_t fd __attribute__((unused)),
                             short what __attribute__((unused)), void *owner)
{
    bg_metrics *metrics = owner;
    if (is_crowded(metrics))
        pause_accepting(metrics->listener, NULL);
    else
        evconnlistener_enable(metrics->listener);
}

/* Returning NULL has libevent make its usual buffer for the new connection. */
static struct bufferevent *accepted(struct event_base *base __attribute__((unused)), void *owner)
{
    bg_metrics *metrics = owner;
    if (is_crowded(metrics))
        pause_accepting(metrics->listener, NULL);
    return NULL;
}

static void stop_serving(evutil_socket_t fd __attribute__((unused)),
                         short what __attribute__((unused)), void *base)
{
    event_base_loopbreak(base);
}

static void *run_server(void *metrics)
{
    served = metrics;
    event_base_dispatch(served->base);
    return NULL;
}

static void close_server(bg_metrics *metrics)
{
    if (metrics->http)
        evhttp_free(metrics->http);
    if (metrics->stop)
        event_free(metrics->stop);
    if (metrics->resume)
        event_free(metrics->resume);
    if (metrics->base)
        event_base_free(metrics->base);
    if (metrics->stop_fd >= 0)
        close(metrics->stop_fd);
}

static barge_status listen_on(bg_metrics *metrics, const char *text, barge_error *err)
{
    bg_address address;
    struct sockaddr_storage bound;
    BG_TRY(bg_address_parse(text, &address, err));
    BG_TRY(bg_address_resolve(&address, &bound, err));
    socklen_t size = bg_socket_address_size(&bound);
    metrics->listener =
        evconnlistener_new_bind(metrics->base, NULL, NULL,
                                LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
                                SOMAXCONN, (struct sockaddr *)&bound, (int)size);
    if (!metrics->listener && errno == EADDRINUSE)
        return bg_explain(err, bg_fail_port_in_use(address.port, err), "cannot serve metrics on %s",
                          text);
    if (!metrics->listener)
        return bg_fail_errno(err, "cannot serve metrics on %s", text);
    BG_ASSERT(evhttp_bind_listener(metrics->http, metrics->listener));
    evconnlistener_set_error_cb(metrics->listener, pause_accepting);
    getsockname(evconnlistener_get_fd(metrics->listener), (struct sockaddr *)&bound, &size);
    address = bg_address_of(&bound);
    bg_address_text(&address, metrics->address);
    return BARGE_OK;
}

static barge_status open_server(bg_metrics *metrics, const char *address, barge_error *err)
{
    if ((metrics->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0 || !(metrics->base = event_base_new()) ||
        !(metrics->http = evhttp_new(metrics->base)) ||
        !(metrics->resume = evtimer_new(metrics->base, resume_accepting, metrics)) ||
        !(metrics->stop =
              event_new(metrics->base, metrics->stop_fd, EV_READ, stop_serving, metrics->base)) ||
        event_add(metrics->stop, NULL) != 0)
        return bg_fail_errno(err, "cannot start the metrics server");
    evhttp_set_allowed_methods(metrics->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(metrics->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(metrics->http, 0);
    evhttp_set_timeout(metrics->http, TIMEOUT_SECONDS);
    evhttp_set_bevcb(metrics->http, accepted, metrics);
    evhttp_set_gencb(metrics->http, serve, metrics);
    return listen_on(metrics, address, err);
}

static void free_metrics(uv_handle_t *wake_loop)
{
    bg_metrics *metrics = BG_CONTAINER(wake_loop, bg_metrics, wake_loop);
    drop_reports(&metrics->reports);
    uv_cond_destroy(&metrics->answered);
    uv_mutex_destroy(&metrics->lock);
    free(metrics);
}

/* The thread takes no signal, SIGPIPE among them. */
static barge_status start_thread(bg_metrics *metrics, barge_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&metrics->thread, NULL, run_server, metrics);
    barge_status status = errno ? bg_fail_errno(err, "cannot start the metrics thread") : BARGE_OK;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

barge_status bg_metrics_start(uv_loop_t *loop, const char *address, const bg_metrics_source *source,
                              bg_metrics **metrics, barge_error *err)
{
    bg_metrics *made = BG_NEW(bg_metrics);
    made->source = *source;
    BG_ASSERT(uv_mutex_init(&made->lock) == 0 && uv_cond_init(&made->answered) == 0);
    BG_ASSERT(uv_async_init(loop, &made->wake_loop, answer_on_loop) == 0);
    barge_status status = open_server(made, address, err);
    if (status == BARGE_OK)
        status = start_thread(made, err);
    if (status != BARGE_OK) {
        close_server(made);
        uv_close((uv_handle_t *)&made->wake_loop, free_metrics);
        return status;
    }
    *metrics = made;
    return BARGE_OK;
}

const char *bg_metrics_address(const bg_metrics *metrics)
{
    return metrics->address;
}

void bg_metrics_stop(bg_metrics *metrics)
{
    if (!metrics)
        return;
    uv_mutex_lock(&metrics->lock);
    metrics->is_stopping = true;
    uv_cond_signal(&metrics->answered);
    uv_mutex_unlock(&metrics->lock);
    eventfd_write(metrics->stop_fd, 1);
    pthread_join(metrics->thread, NULL);
    close_server(metrics);
    uv_close((uv_handle_t *)&metrics->wake_loop, free_metrics);
}

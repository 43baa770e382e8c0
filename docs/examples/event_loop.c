/* Awaits three names on one libuv loop, and sends a table to two of them. The wait for the third is
 * cancelled.  Usage: event_loop
 * It reaches the daemon at $BARGE_SOCKET. Link it with -lbarge -luv. */
#define _POSIX_C_SOURCE 200809L

#include <barge/barge.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

/* What to do when a call is complete. Each call's `user` points to one. */
typedef struct step {
    const char *name;
    void (*then)(const struct step *step, barge_output result);
} step;

static barge_error err;
static barge_poller *poller;
static uv_poll_t watcher;
static int steps_left = 4;

static void check(barge_status status)
{
    if (status == BARGE_OK)
        return;
    (void)fprintf(stderr, "event_loop: %s\n", err.message);
    exit(1);
}

static void received(const step *done, barge_output result)
{
    barge_array x;
    check(barge_table_array(result.table, "x", BARGE_TYPE_INT64, &x, &err));
    printf("%s: %lld\n", done->name, (long long)((const int64_t *)x.values)[0]);
    barge_table_release(result.table);
}

static void sent(const step *done, barge_output result)
{
    (void)done;
    barge_ticket_free(result.ticket); /* barge_start_ticket_wait would follow the delivery */
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
    (void)status, (void)events;
    for (barge_call *call; (call = barge_poller_next(poller)); steps_left--) {
        const step *done = barge_call_user(call);
        barge_output result;
        check(barge_call_finish(call, &result, &err));
        done->then(done, result);
    }
    if (!steps_left)
        uv_close((uv_handle_t *)handle, NULL);
}

int main(void)
{
    static step waits[] = {{"left", received}, {"right", received}, {"never", received}};
    static step sending = {.then = sent};
    static const int64_t values[] = {42};
    barge_client *client;
    barge_data *data;
    check(barge_connect(NULL, NULL, &client, &err));
    check(barge_poller_new(&poller, &err));
    check(barge_data_new(&data, &err));
    check(barge_data_add_array(data, "x", BARGE_TYPE_INT64, values, 1, NULL, &err));

    barge_call *calls[3];
    for (int i = 0; i < 3; i++)
        calls[i] = barge_start_recv(poller, &waits[i], client, waits[i].name, NULL);
    for (int i = 0; i < 2; i++)
        barge_start_send(poller, &sending, client, data, waits[i].name, NULL);

    uv_poll_init(uv_default_loop(), &watcher, barge_poller_fd(poller));
    uv_poll_start(&watcher, UV_READABLE, on_readable);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);

    barge_call_cancel(calls[2]);
    barge_poller_free(poller);
    barge_data_free(data);
    barge_close(client);
    return uv_loop_close(uv_default_loop());
}

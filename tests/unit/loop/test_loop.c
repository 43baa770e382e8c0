#include "loop/loop.h"
#include "tests/support/check.h"

static bg_time last_fired;
static size_t fired;

static void note_firing(bg_timer *timer)
{
    assert_true(timer->at >= last_fired);
    assert_true(bg_now() >= timer->at);
    last_fired = timer->at;
    fired++;
}

TEST(timers_fire_in_order_unless_stopped)
{
    uv_loop_t loop = {0};
    uv_loop_init(&loop);
    static bg_timer timers[300];
    uint64_t seed = 1;
    bg_time start = bg_now();
    for (size_t i = 0; i < 600; i++)
        bg_timer_start(&loop, &timers[i % 300], start + test_random(&seed) % (5 * BG_MILLISECOND),
                       note_firing);
    for (size_t i = 0; i < 300; i += 3)
        bg_timer_stop(&timers[i]);
    assert_true(bg_loop_close(&loop));
    assert_int_equal(fired, 200);
}

static bg_call calls[3];
static size_t order;

static void note_call(bg_call *call)
{
    order = order * 10 + (size_t)(call - calls) + 1;
}

TEST(calls_run_once_in_order_unless_cancelled)
{
    uv_loop_t loop = {0};
    uv_loop_init(&loop);
    bg_call_soon(&loop, &calls[2], note_call);
    bg_call_soon(&loop, &calls[1], note_call);
    bg_call_soon(&loop, &calls[0], note_call);
    bg_call_soon(&loop, &calls[2], note_call);
    bg_call_cancel(&calls[1]);
    assert_true(bg_loop_close(&loop));
    assert_int_equal(order, 31);
}

static uv_loop_t *running;

static void defer_another(bg_call *call)
{
    note_call(call);
    bg_call_soon(running, &calls[2], note_call);
}

TEST(a_last_call_runs_behind_those_that_are_deferred_later)
{
    uv_loop_t loop = {0};
    uv_loop_init(running = &loop);
    order = 0;
    bg_call_last(&loop, &calls[0], note_call);
    bg_call_soon(&loop, &calls[1], defer_another);
    assert_true(bg_loop_close(&loop));
    assert_int_equal(order, 231);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_in_order_unless_stopped),
        cmocka_unit_test(calls_run_once_in_order_unless_cancelled),
        cmocka_unit_test(a_last_call_runs_behind_those_that_are_deferred_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

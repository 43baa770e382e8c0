#include "poller/fiber.h"

#include "base/memory.h"

#include <barge/poller.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

/* Only the pages that are touched take memory. */
#define STACK_SIZE ((size_t)1 << 20)
#define GUARD_SIZE ((size_t)64 << 10)

/* One end of a switch. All but the context is for the sanitizers. */
typedef struct side {
    ucontext_t context;
    const void *stack;
    size_t stack_size;
    void *fake_stack, *thread;
} side;

struct bg_fiber {
    side inside, outside;
    uint8_t *mapping;
    void (*function)(void *arg); /* NULL once it has returned */
    void *arg;
};

static atomic_size_t num_fibers;
/* makecontext passes no pointer. */
static _Thread_local bg_fiber *entered;

static void arrive(side *here, side *from)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(here->fake_stack, &from->stack, &from->stack_size);
#endif
    (void)here, (void)from;
}

static void switch_sides(side *from, side *to)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&from->fake_stack, to->stack, to->stack_size);
#endif
#ifdef __SANITIZE_THREAD__
    from->thread = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(to->thread, 0);
#endif
    swapcontext(&from->context, &to->context);
    arrive(from, to);
}

static void run_functions(void)
{
    bg_fiber *fiber = entered;
    arrive(&fiber->inside, &fiber->outside);
    for (;;) {
        fiber->function(fiber->arg);
        fiber->function = NULL;
        bg_fiber_yield(fiber);
    }
}

static barge_status map_stack(uint8_t **mapping, barge_error *err)
{
    uint8_t *made = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (made != MAP_FAILED && mprotect(made, GUARD_SIZE, PROT_NONE) == 0) {
        *mapping = made;
        return BARGE_OK;
    }
    barge_status status = bg_fail_errno(err, "cannot map a stack for the call");
    if (made != MAP_FAILED)
        munmap(made, GUARD_SIZE + STACK_SIZE);
    return status;
}

static void prepare(side *inside)
{
    getcontext(&inside->context);
    inside->context.uc_stack = (stack_t){.ss_sp = (void *)inside->stack, .ss_size = STACK_SIZE};
    makecontext(&inside->context, run_functions, 0);
    /* AddressSanitizer would otherwise forget what it knows of the stack at each switch. */
    inside->context.uc_stack = (stack_t){0};
#ifdef __SANITIZE_THREAD__
    inside->thread = __tsan_create_fiber(0);
#endif
}

barge_status bg_fiber_new(bg_fiber **fiber, barge_error *err)
{
    uint8_t *mapping = NULL;
    /* A process that runs out of mappings cannot even allocate, so this stops well before that. */
    barge_status status =
        atomic_fetch_add(&num_fibers, 1) < BARGE_MAX_CALLS
            ? map_stack(&mapping, err)
            : bg_fail(err, BARGE_NO_SPACE, "a process can have at most %d started calls at once",
                      BARGE_MAX_CALLS);
    if (status != BARGE_OK) {
        atomic_fetch_sub(&num_fibers, 1);
        return status;
    }
    bg_fiber *made = BG_NEW(bg_fiber);
    made->mapping = mapping;
    made->inside.stack = mapping + GUARD_SIZE;
    made->inside.stack_size = STACK_SIZE;
    prepare(&made->inside);
    *fiber = made;
    return BARGE_OK;
}

void bg_fiber_free(bg_fiber *fiber)
{
    if (!fiber)
        return;
    BG_ASSERT(!fiber->function);
#ifdef __SANITIZE_ADDRESS__
    __asan_unpoison_memory_region(fiber->inside.stack, STACK_SIZE);
#endif
#ifdef __SANITIZE_THREAD__
    __tsan_destroy_fiber(fiber->inside.thread);
#endif
    munmap(fiber->mapping, GUARD_SIZE + STACK_SIZE);
    atomic_fetch_sub(&num_fibers, 1);
    free(fiber);
}

bool bg_fiber_resume(bg_fiber *fiber)
{
    /* A context brings its own signal mask, and the thread's may have changed since. */
    pthread_sigmask(SIG_BLOCK, NULL, &fiber->inside.context.uc_sigmask);
    entered = fiber;
    switch_sides(&fiber->outside, &fiber->inside);
    return !fiber->function;
}

bool bg_fiber_run(bg_fiber *fiber, void (*function)(void *arg), void *arg)
{
    fiber->function = function;
    fiber->arg = arg;
    return bg_fiber_resume(fiber);
}

void bg_fiber_yield(bg_fiber *fiber)
{
    switch_sides(&fiber->inside, &fiber->outside);
}

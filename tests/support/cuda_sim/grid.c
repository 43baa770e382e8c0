/* Runs a grid on the calling thread: blocks one after another, and each GPU thread as a fiber.
 *
 * A lane runs until it must wait, and a warp until all its lanes must, in an order that is reversed
 * from one block to the next. So code that leans on lockstep, or lacks a barrier, goes wrong. */
#include "tests/support/cuda_sim/sim.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define STACK_SIZE (64 * BG_KIB + 320) /* staggered, to spread the stacks over the cache */
#define SHARED_ROOM (256 * BG_KIB) /* whole pages that hold any GPU's shared memory */
#define UNDEFINED_VALUE ((int64_t)0xa5a5a5a5a5a5a5a5u)

/* Other fibers run during such a call, so the compiler may assume nothing of what it changes. */
#if __has_attribute(noipa)
#define OPAQUE noipa
#else
#define OPAQUE noinline
#endif

typedef enum fiber_state { READY, AT_WARP_OP, AT_BARRIER, EXITED } fiber_state;

/* Unlike swapcontext, these make no system call, and sanitizers leave them alone. */
typedef void *jump_buffer[5];

typedef struct fiber {
    jump_buffer resume;
    bool has_started;
    fiber_state state;
    sim_warp_op op;
    unsigned mask, source;
    int64_t value, result;
} fiber;

sim_place sim_here;

static fiber fibers[SIM_MAX_THREADS];
static uint8_t *stacks, *shared_end;
static jump_buffer scheduler;
static const sim_launch *running;
static pthread_t runner;
static sim_votes votes;
static CUresult failure;
static const char *failure_cause;

static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
static struct sigaction earlier_actions[BG_COUNT_OF(fault_signals)];

__attribute__((OPAQUE, noreturn)) static void jump(jump_buffer to)
{
    __builtin_longjmp(to, 1);
}

__attribute__((OPAQUE)) static void switch_to(jump_buffer from, jump_buffer to)
{
    if (!__builtin_setjmp(from))
        jump(to);
}

static fiber *suspend(fiber_state state)
{
    fiber *self = &fibers[sim_here.thread.x];
    self->state = state;
    switch_to(self->resume, scheduler);
    return self;
}

static void note_failure(CUresult result, const char *cause)
{
    failure = result;
    failure_cause = cause;
}

void sim_fail(CUresult result, const char *cause)
{
    note_failure(result, cause);
    jump(scheduler);
}

void sim_trap(void)
{
    sim_fail(CUDA_ERROR_LAUNCH_FAILED, "it trapped");
}

void sim_yield(void)
{
    suspend(READY);
}

sim_votes sim_barrier(int vote)
{
    fibers[sim_here.thread.x].value = vote != 0;
    suspend(AT_BARRIER);
    return votes;
}

int64_t sim_warp(sim_warp_op op, unsigned mask, int64_t value, unsigned source)
{
    if (!(mask >> sim_here.thread.x % SIM_WARP_SIZE & 1))
        sim_fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a lane is not in its own mask");
    fiber *self = &fibers[sim_here.thread.x];
    self->op = op;
    self->mask = mask;
    self->value = value;
    self->source = source;
    return suspend(AT_WARP_OP)->result;
}

static void fiber_main(void)
{
    for (;;) {
        running->kernel->call(running->parameters);
        suspend(EXITED);
    }
}

__attribute__((OPAQUE)) static void start_fiber(unsigned thread)
{
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks + thread * STACK_SIZE, .ss_size = STACK_SIZE};
    makecontext(&context, fiber_main, 0);
    fibers[thread].has_started = true;
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

static void run_fiber(unsigned thread)
{
    sim_here.thread.x = thread;
    if (fibers[thread].has_started)
        switch_to(scheduler, fibers[thread].resume);
    else
        start_fiber(thread);
}

#define EACH_LANE(lane, lanes) \
    for (unsigned rest_ = (lanes), lane; rest_ && ((lane) = __builtin_ctz(rest_), true); \
         rest_ &= rest_ - 1)

static int64_t reduce(sim_warp_op op, int64_t a, int64_t b)
{
    switch (op) {
    case SIM_WARP_ADD:
        return a + b;
    case SIM_WARP_MIN:
        return a < b ? a : b;
    case SIM_WARP_MAX:
        return a > b ? a : b;
    case SIM_WARP_AND:
        return a & b;
    case SIM_WARP_XOR:
        return a ^ b;
    default:
        return a | b;
    }
}

static void combine(fiber *warp, unsigned lanes, sim_warp_op op)
{
    int64_t total = 0;
    sim_now.warps[(warp - fibers) / SIM_WARP_SIZE] += op == SIM_WARP_SYNC;
    EACH_LANE(lane, lanes)
    {
        int64_t value = op == SIM_WARP_BALLOT ? warp[lane].value << lane : warp[lane].value;
        total = rest_ == lanes ? value : reduce(op, total, value);
    }
    EACH_LANE(lane, lanes)
    {
        fiber *self = &warp[lane];
        self->state = READY;
        self->result = total;
        if (op == SIM_WARP_SHUFFLE)
            self->result = lanes >> self->source & 1 ? warp[self->source].value : UNDEFINED_VALUE;
        if (op == SIM_WARP_MATCH) {
            self->result = 0;
            for (unsigned other = 0; other < SIM_WARP_SIZE; other++)
                self->result |= (int64_t)(lanes >> other & (warp[other].value == self->value))
                                << other;
        }
    }
}

/* Completes each operation that every living lane of its mask has reached. */
static bool complete_warp_ops(fiber *warp, unsigned count)
{
    unsigned living = 0;
    for (unsigned lane = 0; lane < count; lane++)
        living |= (unsigned)(warp[lane].state != EXITED) << lane;
    bool completed = false;
    for (const fiber *first = warp; first < warp + count; first++) {
        bool all_there = first->state == AT_WARP_OP;
        EACH_LANE(lane, all_there ? first->mask & living : 0)
        all_there &= warp[lane].state == AT_WARP_OP && warp[lane].op == first->op &&
                     warp[lane].mask == first->mask;
        if (all_there)
            combine(warp, first->mask & living, first->op);
        completed |= all_there;
    }
    return completed;
}

static unsigned in_turn(unsigned index, unsigned count)
{
    return sim_here.block.x % 2 ? index : count - 1 - index;
}

static void run_warp(unsigned first)
{
    unsigned count = (unsigned)bg_min(SIM_WARP_SIZE, running->threads - first);
    do {
        for (unsigned i = 0; i < count && !failure; i++)
            if (fibers[first + in_turn(i, count)].state == READY)
                run_fiber(first + in_turn(i, count));
    } while (!failure && complete_warp_ops(&fibers[first], count));
}

/* Opens the barrier if the time has come. Returns whether any thread can run. */
static bool advance_block(void)
{
    unsigned in_state[EXITED + 1] = {0};
    for (unsigned i = 0; i < running->threads; i++)
        in_state[fibers[i].state]++;
    if (in_state[READY])
        return true;
    if (in_state[AT_WARP_OP]) {
        note_failure(CUDA_ERROR_LAUNCH_FAILED, "a warp waits for lanes that will never join it");
        return false;
    }
    sim_now.block++;
    votes = (sim_votes){0, (int)in_state[AT_BARRIER]};
    for (unsigned i = 0; i < running->threads; i++) {
        if (fibers[i].state == AT_BARRIER) {
            votes.yes += (int)fibers[i].value;
            fibers[i].state = READY;
        }
    }
    return votes.all > 0;
}

static void run_block(void)
{
    sim_now.block++;
    memset(sim_here.dynamic_shared, SIM_POISON, running->shared_bytes);
    for (unsigned i = 0; i < running->threads; i++)
        fibers[i].state = READY;
    unsigned warps = (running->threads + SIM_WARP_SIZE - 1) / SIM_WARP_SIZE;
    do {
        for (unsigned i = 0; i < warps; i++)
            run_warp(in_turn(i, warps) * SIM_WARP_SIZE);
    } while (!failure && advance_block());
}

static void restore_signals(void)
{
    for (size_t i = 0; i < BG_COUNT_OF(fault_signals); i++)
        sigaction(fault_signals[i], &earlier_actions[i], NULL);
}

/* Kernels are compiled to trap on a misaligned access. */
static void on_fault(int signal)
{
    if (!pthread_equal(pthread_self(), runner))
        restore_signals(); /* the fault recurs, and goes where it belongs */
    else if (signal == SIGSEGV || signal == SIGBUS)
        sim_fail(CUDA_ERROR_ILLEGAL_ADDRESS, "it touched memory that it may not");
    else
        sim_fail(CUDA_ERROR_MISALIGNED_ADDRESS, "it used a misaligned address");
}

static uint8_t *map_before_guard(uint64_t size)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint8_t *memory = mmap(NULL, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    BG_ASSERT(memory != MAP_FAILED && mprotect(memory, size, PROT_READ | PROT_WRITE) == 0);
    return memory;
}

CUresult sim_run_grid(const sim_launch *launch)
{
    if (!stacks) {
        stacks = map_before_guard(SIM_MAX_THREADS * STACK_SIZE);
        shared_end = map_before_guard(SHARED_ROOM) + SHARED_ROOM;
    }
    running = launch;
    runner = pthread_self();
    failure = CUDA_SUCCESS;
    sim_here = (sim_place){.threads = {launch->threads, 1, 1},
                           .blocks = {launch->blocks, 1, 1},
                           .dynamic_shared = shared_end - bg_aligned(launch->shared_bytes, 16)};
    sim_watch(launch, stacks, SIM_MAX_THREADS * STACK_SIZE);
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    for (size_t i = 0; i < BG_COUNT_OF(fault_signals); i++)
        sigaction(fault_signals[i], &action, &earlier_actions[i]);
    for (unsigned block = 0; block < launch->blocks && !failure; block++) {
        sim_here.block.x = block;
        run_block();
    }
    restore_signals();
    if (failure) {
        fprintf(stderr, "CUDA simulator: %s failed in block %u, thread %u: %s\n",
                launch->kernel->name, sim_here.block.x, sim_here.thread.x, failure_cause);
        memset(fibers, 0, sizeof fibers);
    }
    return failure;
}

/* Checks each load and store of a kernel. Kernels are compiled as for ThreadSanitizer, whose hooks
 * are defined here instead. A kernel may touch only device and pinned allocations, to the byte, and
 * its own stack, parameters and shared memory. Two threads may share a byte of shared memory, which
 * one of them writes, only across a barrier, or across __syncwarp if they are of one warp. */
#include "tests/support/cuda_sim/sim.h"

#include <sys/mman.h>

#define CACHE_SIZE 1024
#define CACHE_GRAIN 4096
#define MANY_WARPS UINT16_MAX

/* The last read or write of a byte. */
typedef struct touch {
    uint32_t phase;
    uint16_t thread, warp_phase;
} touch;

typedef struct history {
    touch read, write;
} history;

typedef struct range {
    uintptr_t start, size;
} range;

/* The linker marks the library's image. Its static data is where `__shared__` variables are. */
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char __bss_start[] __attribute__((visibility("hidden")));
extern const char _end[] __attribute__((visibility("hidden")));

sim_phases sim_now;

static range stacks, parameters, dynamic_shared;
static history *static_history, dynamic_history[SIM_SHARED_BYTES(0)];
static const sim_allocation *cache[CACHE_SIZE];

void sim_watch(const sim_launch *launch, const void *all_stacks, size_t stacks_size)
{
    if (!static_history)
        static_history = bg_alloc((size_t)(_end - __bss_start), sizeof(history));
    stacks = (range){(uintptr_t)all_stacks, stacks_size};
    parameters = (range){(uintptr_t)launch->parameters, launch->kernel->parameter_size};
    dynamic_shared = (range){(uintptr_t)sim_here.dynamic_shared, launch->shared_bytes};
    for (size_t i = 0; i < CACHE_SIZE; i++)
        cache[i] = NULL;
}

static bool holds(range outer, uintptr_t address, size_t size)
{
    return bg_within(address - outer.start, size, outer.size);
}

static bool is_unordered(touch earlier, touch now)
{
    if (earlier.phase != now.phase || earlier.thread == now.thread)
        return false;
    return earlier.thread / SIM_WARP_SIZE != now.thread / SIM_WARP_SIZE ||
           earlier.warp_phase == now.warp_phase;
}

static void check_for_race(history *bytes, size_t size, bool writes)
{
    unsigned thread = sim_here.thread.x;
    touch now = {sim_now.block, (uint16_t)thread, sim_now.warps[thread / SIM_WARP_SIZE]};
    for (history *byte = bytes; byte < bytes + size; byte++) {
        if (is_unordered(byte->write, now) || (writes && is_unordered(byte->read, now)))
            sim_fail(CUDA_ERROR_LAUNCH_FAILED, "it raced with another thread in shared memory");
        if (writes)
            byte->write = now;
        else if (!is_unordered(byte->read, now))
            byte->read = now;
        else if (byte->read.thread / SIM_WARP_SIZE != thread / SIM_WARP_SIZE)
            byte->read.thread = MANY_WARPS;
    }
}

static bool is_allocated(uintptr_t address, size_t size, bool writes)
{
    const sim_allocation **found = &cache[address / CACHE_GRAIN % CACHE_SIZE];
    if (!*found || address - (*found)->base >= (*found)->size)
        *found = sim_find(address);
    return *found && holds((range){(*found)->base, (*found)->size}, address, size) &&
           (*found)->access & (writes ? PROT_WRITE : PROT_READ);
}

static inline void check(const void *pointer, size_t size, bool writes, bool is_atomic)
{
    uintptr_t address = (uintptr_t)pointer;
    range static_data = {(uintptr_t)__bss_start, (uintptr_t)(_end - __bss_start)};
    range constants = {(uintptr_t)__ehdr_start, (uintptr_t)(__bss_start - __ehdr_start)};
    history *shared = NULL;
    if (address - stacks.start < stacks.size || address - (uintptr_t)&sim_here < sizeof sim_here)
        return;
    if (holds(dynamic_shared, address, size))
        shared = dynamic_history + (address - dynamic_shared.start);
    else if (holds(static_data, address, size))
        shared = static_history + (address - static_data.start);
    else if ((writes || !(holds(parameters, address, size) || holds(constants, address, size))) &&
             !is_allocated(address, size, writes))
        sim_fail(CUDA_ERROR_ILLEGAL_ADDRESS,
                 writes ? "it wrote to memory that it may not" : "it read memory that it may not");
    if (shared && !is_atomic)
        check_for_race(shared, size, writes);
}

void sim_check_atomic(const void *address, size_t size)
{
    check(address, size, true, true);
}

#define HOOK(name, parameters, body) \
    void __tsan_##name parameters; \
    void __tsan_##name parameters \
    { \
        body; \
    }
#define HOOKS_OF_SIZE(size) \
    HOOK(read##size, (void *at), check(at, size, false, false)) \
    HOOK(write##size, (void *at), check(at, size, true, false)) \
    HOOK(unaligned_read##size, (void *at), check(at, size, false, false)) \
    HOOK(unaligned_write##size, (void *at), check(at, size, true, false))

HOOKS_OF_SIZE(1)
HOOKS_OF_SIZE(2)
HOOKS_OF_SIZE(4)
HOOKS_OF_SIZE(8)
HOOKS_OF_SIZE(16)
HOOK(read_range, (void *at, size_t size), check(at, size, false, false))
HOOK(write_range, (void *at, size_t size), check(at, size, true, false))
HOOK(init, (void), (void)0)
HOOK(func_entry, (void *caller), (void)caller)
HOOK(func_exit, (void), (void)0)

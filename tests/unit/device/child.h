/* Other processes for the device tests. */
#ifndef TESTS_UNIT_DEVICE_CHILD_H
#define TESTS_UNIT_DEVICE_CHILD_H

#include "device/share.h"

/* What a child is told. It inherits `share.fd` under the same number. */
typedef struct child_brief {
    barge_device device;
    bg_share share;
    uint64_t number;
} child_brief;

typedef void child_role(bg_device *device, const child_brief *brief);

/* Runs `role` in a new run of this program, which CUDA needs, and fails the test if it fails. */
void run_in_new_process(child_role *role, bg_device *device, const bg_share *share,
                        uint64_t number);
/* Comes first in main. In such a run, it does not return. */
void act_if_child(int argc, char **argv);

/* Runs `body` in a forked child, and returns its wait status. */
int run_in_fork(void (*body)(void *arg), void *arg);
bool faults_on_the_host(const void *pointer);

#endif

/* What /proc tells of descriptors, this process's and others'. Any thread. */
#ifndef BG_NET_LINK_DESCRIPTORS_H
#define BG_NET_LINK_DESCRIPTORS_H

#include "base/status.h"

#include <stdint.h>

/* Whether this process can open `count` more. True if that cannot be known. */
bool bg_has_spare_descriptors(uint64_t count);

/* Says that a TCP port is in use, and by whom as far as this user may see. It reads every
 * process's descriptors, so it is slow. */
barge_status bg_fail_port_in_use(uint16_t port, barge_error *err);

#endif

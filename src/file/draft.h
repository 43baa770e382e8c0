/* A file that gets its name only once it is whole. One thread at a time uses a draft, and the calls
 * block on the disk. Every error names the file. */
#ifndef BG_FILE_DRAFT_H
#define BG_FILE_DRAFT_H

#include "base/status.h"

typedef struct bg_draft {
    const char *path; /* borrowed, and as the caller spelled it */
    char *target; /* the path without symbolic links */
    int folder, fd;
    char temporary[64]; /* its name in `folder`; empty while it has none */
} bg_draft;

/* A draft that is not open, and that may be closed. */
#define BG_NO_DRAFT ((bg_draft){.folder = -1, .fd = -1})

/* Opens `draft->fd` for writing. A symbolic link is followed, and nothing but a regular file is
 * ever replaced. The caller closes the draft, even if this fails. */
barge_status bg_draft_open(bg_draft *draft, const char *path, uint32_t mode, barge_error *err);

/* Puts the file at its path, in place of any other. With `durable`, it and its name are on the disk
 * when the call returns. */
barge_status bg_draft_publish(bg_draft *draft, bool durable, barge_error *err);

/* Removes the file unless it has been published. */
void bg_draft_close(bg_draft *draft);

#endif

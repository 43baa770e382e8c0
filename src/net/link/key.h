/* The cluster key and its file. The file is text: one or two keys of 64 hexadecimal digits, one a
 * line, with blank lines and `#` comments. These calls block on the disk. Any thread. */
#ifndef BG_NET_LINK_KEY_H
#define BG_NET_LINK_KEY_H

#include "base/bytes.h"

#define BG_KEY_SIZE 32
#define BG_KEY_TEXT_SIZE (2 * BG_KEY_SIZE + 1)
#define BG_MAX_KEYS 2

/* Either key is accepted, so that a cluster can move from one to the other. */
typedef struct bg_cluster_keys {
    uint8_t key[BG_MAX_KEYS][BG_KEY_SIZE];
    size_t count;
} bg_cluster_keys;

/* Writes a new random key into the caller's `text`, as a line of the file without its newline. */
barge_status bg_key_generate(char text[BG_KEY_TEXT_SIZE], barge_error *err);

typedef enum bg_key_overwrite {
    BG_KEY_REFUSE_EXISTING, /* BARGE_INVALID_INPUT if the file is there */
    BG_KEY_KEEP_EXISTING, /* success if it is there; all who race to make it end with one key */
    BG_KEY_REPLACE_EXISTING,
} bg_key_overwrite;

/* Makes a file of mode 0600 with a new key, and any missing folder. It appears only when whole. */
barge_status bg_key_file_create(const char *path, bg_key_overwrite overwrite, barge_error *err);

/* Refuses a file that others could read or change, and says how to mend it. */
barge_status bg_cluster_keys_load(const char *path, bg_cluster_keys *keys, barge_error *err);

/* Reads a file's content. A message names the line, and never quotes it. */
barge_status bg_cluster_keys_parse(bg_bytes text, bg_cluster_keys *keys, barge_error *err);

#endif

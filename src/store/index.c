#include "store/index.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "base/paths.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sqlite3.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT 2

/* The folder's lock keeps other daemons out, so SQLite needs no locks and no shared memory. It
 * then works on network file systems too. */
#define VFS "unix-none"
static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA trusted_schema = OFF;"
                               "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 4194304";

/* SQLite has no checksums, so each row has its own. */
static const char schema[] =
    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN;"
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, checksum INTEGER, record BLOB);"
    "CREATE TABLE bodies (number INTEGER PRIMARY KEY, checksum INTEGER, manifest BLOB, data BLOB);"
    "CREATE TABLE deliveries (key BLOB PRIMARY KEY, version INTEGER) WITHOUT ROWID;"
    "CREATE TABLE state (commits INTEGER); INSERT INTO state VALUES (1);"
    "PRAGMA user_version = 2; COMMIT";

typedef enum statement {
    ADD_BODY,
    REMOVE_BODY,
    ADD_ENTRY,
    REMOVE_ENTRY,
    ADD_DELIVERY,
    FORGET_DELIVERIES,
    SET_COMMITS,
    READ_BODY,
    READ_ENTRIES, /* this and the next two are in the order of bg_index_part */
    READ_BODIES,
    READ_DELIVERIES,
    NUM_STATEMENTS,
} statement;

static const char *const statement_texts[NUM_STATEMENTS] = {
    [ADD_BODY] = "INSERT OR REPLACE INTO bodies VALUES (?1, ?2, ?3, ?4)",
    [REMOVE_BODY] = "DELETE FROM bodies WHERE number = ?1",
    [ADD_ENTRY] = "INSERT INTO entries VALUES (?1, ?2, ?3)",
    [REMOVE_ENTRY] = "DELETE FROM entries WHERE id = ?1",
    [ADD_DELIVERY] = "INSERT OR REPLACE INTO deliveries VALUES (?3, ?1)",
    [FORGET_DELIVERIES] = "DELETE FROM deliveries WHERE key > ?3 AND key < ?4",
    [SET_COMMITS] = "UPDATE state SET commits = ?1",
    [READ_BODY] = "SELECT checksum, data FROM bodies WHERE number = ?1",
    [READ_ENTRIES] = "SELECT id, record, checksum FROM entries ORDER BY id",
    [READ_BODIES] = "SELECT number, manifest FROM bodies",
    [READ_DELIVERIES] = "SELECT version, key FROM deliveries",
};

struct bg_index {
    char *path;
    bg_marks_file *marks;
    pthread_mutex_t lock; /* guards the rest */
    sqlite3 *db; /* NULL until it is needed */
    sqlite3_stmt *statements[NUM_STATEMENTS];
    uint64_t commits; /* that were tried, and were to be synced */
};

bg_index *bg_index_create(const char *folder, bg_marks_file *marks)
{
    bg_index *index = BG_NEW(bg_index);
    index->path = bg_format("%s/" BG_INDEX_NAME, folder);
    index->marks = marks;
    pthread_mutex_init(&index->lock, NULL);
    return index;
}

static barge_status fail_damaged(const bg_index *index, const char *why, barge_error *err)
{
    return bg_fail(err, BARGE_DATA_LOST, "%s is damaged: %s", index->path, why);
}

/* Turns the result of a call of SQLite's into a status. */
static barge_status check(const bg_index *index, int result, barge_error *err)
{
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return BARGE_OK;
    const char *message = sqlite3_errmsg(index->db);
    if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB || result == SQLITE_ERROR)
        return fail_damaged(index, message, err);
    bool is_system = result == SQLITE_IOERR || result == SQLITE_CANTOPEN;
    errno = is_system                ? sqlite3_system_errno(index->db)
            : result == SQLITE_NOMEM ? ENOMEM
            : result == SQLITE_FULL  ? ENOSPC
                                     : 0;
    return errno ? bg_fail_errno(err, "%s: %s", index->path, message)
                 : bg_fail(err, BARGE_SYSTEM_ERROR, "%s: %s", index->path, message);
}

static barge_status execute(const bg_index *index, const char *sql, barge_error *err)
{
    return check(index, sqlite3_exec(index->db, sql, NULL, NULL, NULL), err);
}

static void finalize(sqlite3_stmt **query)
{
    sqlite3_finalize(*query);
}

static void reset(sqlite3_stmt **query)
{
    sqlite3_reset(*query);
}

/* Gives 0 if the query has no row. */
static barge_status ask_number(const bg_index *index, const char *sql, uint64_t *number,
                               barge_error *err)
{
    BG_SCOPED(finalize) sqlite3_stmt *query = NULL;
    BG_TRY(check(index, sqlite3_prepare_v2(index->db, sql, -1, &query, NULL), err));
    int result = sqlite3_step(query);
    *number = result == SQLITE_ROW ? (uint64_t)sqlite3_column_int64(query, 0) : 0;
    return check(index, result, err);
}

static void disconnect(bg_index *index)
{
    BG_EACH (query, index->statements, NUM_STATEMENTS)
        sqlite3_finalize(BG_TAKE(*query));
    sqlite3_close(BG_TAKE(index->db));
}

static barge_status try_to_connect(bg_index *index, bool may_create, barge_error *err)
{
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    /* SQLite would let everybody read a file that it made. Its log takes the mode of this one. */
    BG_SCOPED(bg_close_at)
    int made = may_create ? open(index->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (may_create && made < 0)
        return bg_fail_errno(err, "cannot make %s", index->path);
    BG_TRY(check(index, sqlite3_open_v2(index->path, &index->db, flags, VFS), err));
    /* Until the file is known to be sound, closing it must not empty its log into it. */
    sqlite3_db_config(index->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    BG_TRY(execute(index, settings, err));
    uint64_t format;
    BG_TRY(ask_number(index, "PRAGMA user_version", &format, err));
    if (!format && index->marks->commits)
        return fail_damaged(index, "it is empty", err);
    if (format && format != FORMAT)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is of a version unknown here", index->path);
    if (!format) {
        /* An index with no sound marks beside it is not allowed to be empty, so they go first. */
        msync(index->marks, sizeof *index->marks, MS_SYNC);
        BG_TRY(execute(index, schema, err));
    }
    BG_TRY(ask_number(index, "SELECT commits FROM state", &index->commits, err));
    /* SQLite takes a damaged log for one that a crash cut short, and drops its last commits. */
    if (index->commits < index->marks->commits)
        return fail_damaged(index, "it has lost its last changes", err);
    for (int i = 0; i < NUM_STATEMENTS; i++)
        BG_TRY(check(
            index,
            sqlite3_prepare_v2(index->db, statement_texts[i], -1, &index->statements[i], NULL),
            err));
    return BARGE_OK;
}

static barge_status connect_to_file(bg_index *index, bool may_create, barge_error *err)
{
    barge_status status = index->db ? BARGE_OK : try_to_connect(index, may_create, err);
    if (status != BARGE_OK)
        disconnect(index);
    struct stat file;
    if (status != BARGE_OK && may_create && stat(index->path, &file) == 0 && !file.st_size)
        unlink(index->path);
    return status;
}

static bg_index *lock(bg_index *index)
{
    pthread_mutex_lock(&index->lock);
    return index;
}

static void unlock(bg_index **index)
{
    pthread_mutex_unlock(&(*index)->lock);
}

#define HOLD_LOCK(index) BG_SCOPED(unlock) __attribute__((unused)) bg_index *held = lock(index)

barge_status bg_index_check(bg_index *index, barge_error *err)
{
    HOLD_LOCK(index);
    if (access(index->path, F_OK) != 0 && errno == ENOENT)
        return index->marks->commits ? fail_damaged(index, "it is missing", err) : BARGE_OK;
    BG_TRY(connect_to_file(index, false, err));
    uint64_t is_sound;
    BG_TRY(ask_number(index, "SELECT quick_check = 'ok' FROM pragma_quick_check", &is_sound, err));
    return is_sound ? BARGE_OK : fail_damaged(index, "its pages are inconsistent", err);
}

bool bg_index_close(bg_index *index, bool may_delete)
{
    uint64_t is_needed = true;
    if (index->db && may_delete) {
        sqlite3_db_config(index->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
        if (ask_number(index,
                       "SELECT EXISTS (SELECT 1 FROM entries) OR EXISTS (SELECT 1 FROM "
                       "deliveries)",
                       &is_needed, NULL) != BARGE_OK)
            is_needed = true;
    }
    disconnect(index);
    if (!is_needed) {
        index->marks->commits = 0;
        msync(index->marks, sizeof *index->marks, MS_SYNC);
        BG_SCOPED(bg_free_at) char *log = bg_format("%s-wal", index->path);
        unlink(log);
        unlink(index->path);
    }
    bool is_gone = !index->marks->commits && access(index->path, F_OK) != 0;
    pthread_mutex_destroy(&index->lock);
    free(index->path);
    free(index);
    return is_gone;
}

/* Every statement takes up to two numbers and then up to two blobs. */
typedef struct parameters {
    uint64_t numbers[2];
    bg_bytes blobs[2];
} parameters;

static sqlite3_stmt *bind(const bg_index *index, statement which, parameters given)
{
    sqlite3_stmt *query = index->statements[which];
    int count = sqlite3_bind_parameter_count(query);
    for (int i = 0; i < count; i++)
        if (i < 2)
            sqlite3_bind_int64(query, i + 1, (sqlite3_int64)given.numbers[i]);
        else
            sqlite3_bind_blob64(query, i + 1, given.blobs[i - 2].data, given.blobs[i - 2].size,
                                SQLITE_STATIC);
    return query;
}

static barge_status run(const bg_index *index, statement which, parameters given, barge_error *err)
{
    BG_SCOPED(reset) sqlite3_stmt *query = bind(index, which, given);
    return check(index, sqlite3_step(query), err);
}

/* It covers the row's key, so that no other row can pass for it. */
static uint64_t checksum_of(uint64_t key, bg_bytes first, bg_bytes second)
{
    uint64_t parts[] = {key, bg_checksum(first.data, first.size),
                        bg_checksum(second.data, second.size)};
    return bg_checksum(parts, sizeof parts);
}

static barge_status add_body(const bg_index *index, const bg_change *change, barge_error *err)
{
    const bg_file_contents *body = &change->body;
    BG_SCOPED(bg_free_at) uint8_t *copy = bg_alloc(body->buffer_size + 1, 1);
    if (body->buffer_size)
        BG_TRY(bg_copy(bg_host(), copy, body->device, body->buffer, body->buffer_size, err));
    bg_bytes data = bg_bytes_at(copy, body->buffer_size);
    parameters row = {.numbers = {change->key, checksum_of(change->key, body->manifest, data)},
                      .blobs = {body->manifest, data}};
    return run(index, ADD_BODY, row, err);
}

static barge_status add_entry(const bg_index *index, const bg_change *change, barge_error *err)
{
    uint64_t checksum = checksum_of(change->key, change->record, (bg_bytes){0});
    parameters row = {.numbers = {change->key, checksum}, .blobs = {change->record}};
    BG_TRY(run(index, ADD_ENTRY, row, err));
    if (!change->delivery.size)
        return BARGE_OK;
    bg_bytes sender =
        bg_bytes_at(change->delivery.data, change->delivery.size - BG_DELIVERY_KEY_END);
    BG_TRY(run(index, FORGET_DELIVERIES, (parameters){.blobs = {sender, change->oldest_delivery}},
               err));
    row = (parameters){.numbers = {change->version}, .blobs = {change->delivery}};
    return run(index, ADD_DELIVERY, row, err);
}

static barge_status make_change(const bg_index *index, const bg_change *change, barge_error *err)
{
    switch (change->kind) {
    case BG_CHANGE_ADD_BODY:
        return add_body(index, change, err);
    case BG_CHANGE_ADD_ENTRY:
        return add_entry(index, change, err);
    case BG_CHANGE_REMOVE_BODY:
        return run(index, REMOVE_BODY, (parameters){.numbers = {change->key}}, err);
    case BG_CHANGE_REMOVE_ENTRY:
        return run(index, REMOVE_ENTRY, (parameters){.numbers = {change->key}}, err);
    default:
        return BARGE_OK;
    }
}

static barge_status try_to_commit(bg_index *index, const bg_list *changes, bool is_synced,
                                  barge_error *err)
{
    BG_TRY(execute(index,
                   is_synced ? "PRAGMA synchronous = FULL; BEGIN"
                             : "PRAGMA synchronous = NORMAL; BEGIN",
                   err));
    BG_LIST_EACH (change, changes, bg_change, link)
        BG_TRY(make_change(index, change, err));
    if (is_synced)
        BG_TRY(run(index, SET_COMMITS, (parameters){.numbers = {++index->commits}}, err));
    BG_TRY(execute(index, "COMMIT", err));
    if (is_synced)
        index->marks->commits = index->commits;
    return BARGE_OK;
}

static barge_status commit(bg_index *index, const bg_list *changes, bool is_synced,
                           barge_error *err)
{
    barge_status status = try_to_commit(index, changes, is_synced, err);
    if (!sqlite3_get_autocommit(index->db))
        execute(index, "ROLLBACK", NULL);
    return status;
}

barge_status bg_index_apply(bg_index *index, const bg_list *changes, barge_error *err)
{
    HOLD_LOCK(index);
    bool is_synced = false;
    BG_LIST_EACH (change, changes, bg_change, link)
        is_synced |= bg_changes_entry(change);
    BG_TRY(connect_to_file(index, true, err));
    barge_status status = commit(index, changes, is_synced, err);
    /* A commit whose sync failed still lies in the log, where the next start would find it, though
     * its senders were refused. An empty commit overwrites it, whether or not that one is synced.
     */
    if (status != BARGE_OK && is_synced)
        commit(index, &(bg_list){0}, true, NULL);
    /* That lets the log start again from its beginning, in space that it already has. */
    if (status != BARGE_OK)
        sqlite3_wal_checkpoint(index->db, NULL);
    return status;
}

static bg_bytes blob_in(sqlite3_stmt *row, int column)
{
    const void *data = sqlite3_column_blob(row, column);
    return bg_bytes_at(data, data ? (size_t)sqlite3_column_bytes(row, column) : 0);
}

barge_status bg_index_read(bg_index *index, bg_index_part part,
                           void (*visit)(void *arg, uint64_t number, bg_bytes bytes), void *arg,
                           barge_error *err)
{
    HOLD_LOCK(index);
    if (!index->db)
        return BARGE_OK;
    BG_SCOPED(reset) sqlite3_stmt *rows = index->statements[READ_ENTRIES + part];
    int result;
    while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
        uint64_t number = (uint64_t)sqlite3_column_int64(rows, 0);
        if (part == BG_INDEX_ENTRIES && (uint64_t)sqlite3_column_int64(rows, 2) !=
                                            checksum_of(number, blob_in(rows, 1), (bg_bytes){0}))
            return fail_damaged(index, "an entry's checksum is wrong", err);
        visit(arg, number, blob_in(rows, 1));
    }
    return check(index, result, err);
}

barge_status bg_index_read_body(bg_index *index, uint64_t number, bg_bytes manifest, void *to,
                                uint64_t size, barge_error *err)
{
    HOLD_LOCK(index);
    BG_SCOPED(reset) sqlite3_stmt *row = bind(index, READ_BODY, (parameters){.numbers = {number}});
    int result = sqlite3_step(row);
    BG_TRY(check(index, result, err));
    bg_bytes data = result == SQLITE_ROW ? blob_in(row, 1) : (bg_bytes){0};
    if (result != SQLITE_ROW || data.size != size ||
        (uint64_t)sqlite3_column_int64(row, 0) != checksum_of(number, manifest, data))
        return bg_fail(err, BARGE_DATA_LOST, "table %" PRIu64 " in %s fails its checksum", number,
                       index->path);
    if (size)
        memcpy(to, data.data, size);
    return BARGE_OK;
}

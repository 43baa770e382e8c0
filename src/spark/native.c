/* The native methods of Client.java. Text crosses as UTF-8 bytes, because JNI's
 * own strings are in another encoding. No table outlives a call, so Java never reads a slab. */
#include <barge/client.h>
#include <barge/data.h>
#include <barge/export.h>
#include <jni.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Declares a native method, and begins its definition. */
#define METHOD(type, name, ...) \
    JNIEXPORT type JNICALL Java_barge_spark_Client_##name(JNIEnv *env, jclass class, __VA_ARGS__); \
    JNIEXPORT type JNICALL Java_barge_spark_Client_##name( \
        JNIEnv *env __attribute__((unused)), jclass class __attribute__((unused)), __VA_ARGS__)

/* A copy of a Java array, which is freed at the end of its scope. */
#define COPY __attribute__((cleanup(free_at)))

static void free_at(void *pointer)
{
    free(*(void **)pointer);
}

static barge_client *client_of(jlong handle)
{
    return (barge_client *)(intptr_t)handle; // NOLINT(performance-no-int-to-ptr)
}

static jbyteArray new_bytes(JNIEnv *env, const char *bytes, size_t size)
{
    jbyteArray array = (*env)->NewByteArray(env, (jsize)size);
    if (array)
        (*env)->SetByteArrayRegion(env, array, 0, (jsize)size, (const jbyte *)bytes);
    return array;
}

/* An exception that is already pending, such as the JVM's lack of memory, stands. */
static void throw_failure(JNIEnv *env, barge_status status, const char *message)
{
    if ((*env)->ExceptionCheck(env))
        return;
    jclass class = (*env)->FindClass(env, "barge/spark/BargeException");
    jmethodID make = class ? (*env)->GetMethodID(env, class, "<init>", "(I[B)V") : NULL;
    jbyteArray text = make ? new_bytes(env, message, strlen(message)) : NULL;
    jthrowable failure = text ? (*env)->NewObject(env, class, make, (jint)status, text) : NULL;
    if (failure)
        (*env)->Throw(env, failure);
}

/* These three give NULL once an exception is pending. */
static void *allocate(JNIEnv *env, size_t count, size_t size)
{
    void *memory = (*env)->ExceptionCheck(env) ? NULL : calloc(count + 1, size);
    if (!memory)
        throw_failure(env, BARGE_SYSTEM_ERROR, "the process is out of memory");
    return memory;
}

static char *copy_text(JNIEnv *env, jbyteArray array)
{
    jsize size = (*env)->ExceptionCheck(env) ? 0 : (*env)->GetArrayLength(env, array);
    char *text = allocate(env, (size_t)size, 1);
    if (text)
        (*env)->GetByteArrayRegion(env, array, 0, size, (jbyte *)text);
    return text;
}

static jint *copy_ints(JNIEnv *env, jintArray array, jsize count)
{
    jint *ints = allocate(env, (size_t)count, sizeof *ints);
    if (ints)
        (*env)->GetIntArrayRegion(env, array, 0, count, ints);
    return ints;
}

METHOD(jlong, connect, jbyteArray socket_bytes, jdouble timeout)
{
    COPY char *socket = copy_text(env, socket_bytes);
    barge_connect_options options = BARGE_CONNECT_OPTIONS;
    options.timeout = timeout;
    barge_client *client = NULL;
    barge_error err;
    if (socket && barge_connect(*socket ? socket : NULL, &options, &client, &err))
        throw_failure(env, err.status, err.message);
    return (jlong)(intptr_t)client;
}

METHOD(jbyteArray, daemonName, jlong client)
{
    const char *name = barge_client_daemon_name(client_of(client));
    return new_bytes(env, name, strlen(name));
}

METHOD(void, shutdown, jlong client)
{
    barge_shutdown(client_of(client));
}

METHOD(void, close, jlong client)
{
    barge_close(client_of(client));
}

static void release_schema(struct ArrowSchema *schema)
{
    schema->release = NULL;
}

static void release_array(struct ArrowArray *array)
{
    array->release = NULL;
}

METHOD(jbyteArray, send, jlong client, jbyteArray name_bytes, jobject bytes, jintArray offset_array,
       jint rows, jdouble ttl, jdouble timeout)
{
    COPY char *name = copy_text(env, name_bytes);
    COPY jint *offsets = copy_ints(env, offset_array, rows + 1);
    if (!offsets)
        return NULL;
    const void *buffers[] = {NULL, offsets, (*env)->GetDirectBufferAddress(env, bytes)};
    struct ArrowSchema schema = {.format = "z", .name = "block", .release = release_schema};
    struct ArrowArray array = {
        .length = rows, .n_buffers = 3, .buffers = buffers, .release = release_array};
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.timeout = timeout;
    options.ttl = ttl;
    barge_data *data = NULL;
    barge_ticket *ticket = NULL;
    barge_result result;
    jbyteArray node = NULL;
    barge_error err;
    if (barge_data_from_arrow(&schema, &array, &data, &err) ||
        barge_send(client_of(client), data, name, &options, &ticket, &err) ||
        barge_ticket_wait(ticket, timeout, &err))
        throw_failure(env, err.status, err.message);
    else if (barge_ticket_results(ticket, &result, 1))
        node = new_bytes(env, result.node, strlen(result.node));
    barge_ticket_free(ticket);
    barge_data_free(data);
    return node;
}

/* Copies the rows that are not empty to `rows`, from `*next` on. False if it has thrown. */
static bool copy_rows(JNIEnv *env, const barge_table *table, const barge_wanted *wanted,
                      jobjectArray rows, jsize *next)
{
    const barge_selection *selection = &wanted->options->selection;
    uint64_t count = selection->row_stop - selection->row_start;
    barge_column column;
    barge_error err;
    /* A selection is cut at the table's end without a word, which would lose rows here. */
    if (barge_table_num_rows(table) != count) {
        snprintf(err.message, sizeof err.message, "%s lacks rows that were written", wanted->name);
        throw_failure(env, BARGE_DATA_LOST, err.message);
        return false;
    }
    barge_status status = barge_column_child(table, BARGE_ROOT, 0, &column, &err);
    for (uint64_t row = 0; row < count && status == BARGE_OK; row++, ++*next) {
        const char *bytes;
        size_t size;
        status = barge_column_string(table, column, row, &bytes, &size, &err);
        if (status != BARGE_OK || !size)
            continue;
        jbyteArray copy = new_bytes(env, bytes, size);
        if (!copy)
            return false;
        (*env)->SetObjectArrayElement(env, rows, *next, copy);
        (*env)->DeleteLocalRef(env, copy);
    }
    if (status != BARGE_OK)
        throw_failure(env, status, err.message);
    return status == BARGE_OK;
}

/* `name_bytes` has the names one after the other, and `range_array` a start and a stop for each. */
METHOD(void, getMany, jlong client, jbyteArray source_bytes, jbyteArray name_bytes,
       jintArray range_array, jdouble timeout, jobjectArray rows)
{
    size_t count = (size_t)(*env)->GetArrayLength(env, range_array) / 2;
    COPY char *source = copy_text(env, source_bytes);
    COPY char *names = copy_text(env, name_bytes);
    COPY jint *ranges = copy_ints(env, range_array, (jsize)(2 * count));
    COPY barge_fetch_options *options = allocate(env, count, sizeof *options);
    COPY barge_wanted *wanted = allocate(env, count, sizeof *wanted);
    COPY barge_table **tables = allocate(env, count, sizeof(barge_table *));
    if (!source || !names || !ranges || !options || !wanted || !tables)
        return;
    const char *name = names;
    for (size_t i = 0; i < count; i++, name += strlen(name) + 1) {
        options[i] = (barge_fetch_options)BARGE_FETCH_OPTIONS;
        options[i].source = source;
        /* With a version, a table that has expired or was dropped is not waited for. */
        options[i].version = 1;
        options[i].selection = (barge_selection){.has_rows = true,
                                                 .row_start = (uint64_t)ranges[2 * i],
                                                 .row_stop = (uint64_t)ranges[2 * i + 1]};
        wanted[i] = (barge_wanted){.name = name, .options = &options[i]};
    }
    barge_error err;
    if (barge_get_many(client_of(client), wanted, count, timeout, tables, &err)) {
        throw_failure(env, err.status, err.message);
        return;
    }
    jsize next = 0;
    bool is_whole = true;
    for (size_t i = 0; i < count; i++) {
        is_whole = is_whole && copy_rows(env, tables[i], &wanted[i], rows, &next);
        barge_table_release(tables[i]);
    }
}

METHOD(void, drop, jlong client, jbyteArray prefix_bytes, jboolean everywhere)
{
    COPY char *prefix = copy_text(env, prefix_bytes);
    barge_match match = BARGE_MATCH;
    match.prefix = prefix;
    match.everywhere = everywhere;
    barge_error err;
    if (prefix && barge_drop_matching(client_of(client), &match, NULL, &err))
        throw_failure(env, err.status, err.message);
}

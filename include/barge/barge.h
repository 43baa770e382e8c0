/* Barge moves tables between GPUs. This header brings in the whole C API. */
#ifndef BARGE_H
#define BARGE_H

#include <barge/array.h>
#include <barge/client.h>
#include <barge/cudf.h>
#include <barge/data.h>
#include <barge/device.h>
#include <barge/draft.h>
#include <barge/export.h>
#include <barge/file.h>
#include <barge/partition.h>
#include <barge/poller.h>
#include <barge/report.h>
#include <barge/shuffle.h>
#include <barge/sparse.h>
#include <barge/status.h>
#include <barge/stream.h>
#include <barge/table.h>
#include <barge/tree.h>

#endif

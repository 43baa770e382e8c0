/* Barge moves tables between GPUs. This header brings in the whole C API. */
#ifndef BARGE_H
#define BARGE_H

#include <barge/client.h>
#include <barge/data.h>
#include <barge/device.h>
#include <barge/export.h>
#include <barge/partition.h>
#include <barge/report.h>
#include <barge/status.h>
#include <barge/table.h>

#endif

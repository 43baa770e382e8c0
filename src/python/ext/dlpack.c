/* DLPack tensors into and out of capsules. */
#include "python/ext/ext.h"

#include "interop/tensor_type.h"

#define VERSIONED "dltensor_versioned"
#define LEGACY "dltensor"

/* A consumer renames the capsule when it takes the tensor. */
static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, VERSIONED))
        bg_tensor_delete(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, LEGACY))
        bg_legacy_tensor_delete(PyCapsule_GetPointer(capsule, LEGACY));
}

PyObject *py_dlpack_capsule(DLManagedTensorVersioned *tensor, bool versioned)
{
    if (versioned) {
        PyObject *capsule = PyCapsule_New(tensor, VERSIONED, destroy_capsule);
        if (!capsule)
            bg_tensor_delete(tensor);
        return capsule;
    }
    DLManagedTensor *legacy;
    if (!PY_CALL(barge_dlpack_to_legacy, tensor, &legacy))
        return NULL;
    PyObject *capsule = PyCapsule_New(legacy, LEGACY, destroy_capsule);
    if (!capsule)
        bg_legacy_tensor_delete(legacy);
    return capsule;
}

static void delete_upgraded(DLManagedTensorVersioned *tensor)
{
    bg_legacy_tensor_delete(tensor->manager_ctx);
    free(tensor);
}

DLManagedTensorVersioned *py_dlpack_take(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        DLManagedTensorVersioned *tensor = PyCapsule_GetPointer(capsule, VERSIONED);
        PyCapsule_SetName(capsule, "used_" VERSIONED);
        return tensor;
    }
    if (!PyCapsule_IsValid(capsule, LEGACY)) {
        py_wrong_type("an unused DLPack capsule", capsule);
        return NULL;
    }
    DLManagedTensorVersioned *tensor = py_try_alloc(1, sizeof *tensor);
    if (!tensor)
        return NULL;
    DLManagedTensor *legacy = PyCapsule_GetPointer(capsule, LEGACY);
    PyCapsule_SetName(capsule, "used_" LEGACY);
    /* The legacy struct cannot say that its memory may be written. */
    *tensor = (DLManagedTensorVersioned){.version = {.major = 1, .minor = 0},
                                         .manager_ctx = legacy,
                                         .deleter = delete_upgraded,
                                         .flags = DLPACK_FLAG_BITMASK_READ_ONLY,
                                         .dl_tensor = legacy->dl_tensor};
    return tensor;
}

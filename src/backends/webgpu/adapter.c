/* Choosing an adapter, and opening and closing its device. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/webgpu/gpu.h"

enum { MAX_ADAPTERS = 32, DEFAULT_BINDING_BYTES = 128 << 20, MAX_GROUPS = 65535, MAILBOX_BYTES = 4 << 20 };
/* Kernels index words of 4 bytes with 32 bits, and some drivers count a binding's bytes with 31. */
#define MAX_BINDING_BYTES (((size_t)1 << 31) - HR_WG_ALIGNMENT)
/* Systems reset a GPU after 2 seconds, or less. These are a fifth of a second at 0.7 and at 0.09 T multiply-adds. */
#define DISCRETE_WORK ((uint64_t)1 << 37)
#define INTEGRATED_WORK ((uint64_t)1 << 34)

typedef enum setting { NO_SUBGROUPS, DEFAULT_LIMITS, ONE_PRODUCT, SETTINGS } setting;

static hr_status read_settings(bool *chosen, hr_error *error)
{
    static const char *const names[SETTINGS] = {"no-subgroups", "default-limits", "one-product"};
    const char *text = getenv("HEADRACE_WEBGPU");
    while (text && *text) {
        const size_t length = strcspn(text, ",");
        size_t i = 0;
        while (i < SETTINGS && (strlen(names[i]) != length || strncmp(text, names[i], length) != 0))
            i++;
        if (i == SETTINGS)
            return hr_fail(error, HR_ERROR_ARGUMENT, "HEADRACE_WEBGPU has \"%.*s\": list any of %s, %s and %s",
                           (int)hr_min(length, 100), text, names[0], names[1], names[2]);
        chosen[i] = true;
        text += length + (text[length] == ',');
    }
    return HR_OK;
}

static uint32_t type_of(const hr_wg_gpu *gpu, wgAdapter adapter)
{
    wgAdapterInfo info = {0};
    if (gpu->wg.AdapterGetInfo(adapter, &info) != wgStatus_Success)
        return 0;
    gpu->wg.AdapterInfoFreeMembers(info);
    return info.adapterType;
}

/* Discrete GPUs come first, then integrated ones, then those of no known kind, and software last. */
static size_t rank_of(uint32_t type)
{
    return type == wgAdapterType_DiscreteGPU     ? 0
           : type == wgAdapterType_IntegratedGPU ? 1
                                                 : 2 + (type == wgAdapterType_CPU);
}

static hr_status choose_adapter(hr_wg_gpu *gpu, size_t index, hr_error *error)
{
    HR_TRY(hr_wg_library_load(&gpu->wg, error));
    wgInstanceExtras extras = {{.sType = wgSType_InstanceExtras}, .backends = wgInstanceBackend_Primary};
    gpu->instance = gpu->wg.CreateInstance(&(wgInstanceDescriptor){&extras});
    const size_t count = gpu->instance ? gpu->wg.InstanceEnumerateAdapters(gpu->instance, NULL, NULL) : 0;
    if (count == 0 || count > MAX_ADAPTERS)
        return hr_fail(error, HR_ERROR_DEVICE, "WebGPU found no adapter: on Linux, install the GPU's Vulkan driver");
    wgAdapter adapters[2 * MAX_ADAPTERS] = {0};
    const size_t found = gpu->wg.InstanceEnumerateAdapters(gpu->instance, NULL, adapters);
    size_t place = 0;
    for (size_t rank = 0; rank <= rank_of(wgAdapterType_CPU); rank++)
        for (size_t i = 0; i < found; i++)
            if (rank_of(type_of(gpu, adapters[i])) == rank && place++ == index)
                gpu->adapter = adapters[i];
    for (size_t i = 0; i < found; i++)
        if (adapters[i] != gpu->adapter)
            gpu->wg.AdapterRelease(adapters[i]);
    if (!gpu->adapter)
        return hr_fail(error, HR_ERROR_DEVICE, "there is no webgpu:%zu: adapters count from 0, and there are %zu",
                       index, found);
    const uint32_t type = type_of(gpu, gpu->adapter);
    gpu->is_discrete = type == wgAdapterType_DiscreteGPU;
    gpu->is_software = type == wgAdapterType_CPU;
    return HR_OK;
}

bool hr_wg_has_real_adapter(void)
{
    hr_wg_gpu gpu = {0};
    const bool is_real = choose_adapter(&gpu, 0, NULL) == HR_OK &&
                         rank_of(type_of(&gpu, gpu.adapter)) <= rank_of(wgAdapterType_IntegratedGPU);
    hr_wg_close(&gpu);
    return is_real;
}

/* The library's messages have many lines, and ours have one. */
static void note_failure(hr_wg_gpu *gpu, hr_status status, const char *what, wgStringView message)
{
    char line[sizeof gpu->failure.message];
    size_t length = 0;
    for (size_t i = 0; message.data && i < message.length && message.data[i] && length + 1 < sizeof line; i++) {
        const bool is_space = (unsigned char)message.data[i] <= ' ';
        if (!is_space || (length > 0 && line[length - 1] != ' '))
            line[length++] = (char)(is_space ? ' ' : message.data[i]);
    }
    length -= length > 0 && line[length - 1] == ' ';
    if (!hr_wg_failed(gpu))
        hr_error_set(&gpu->failure, status, "%s: %.*s", what, (int)length, line);
}

static void on_lost(const wgDevice *device, uint32_t reason, wgStringView message, void *user, void *unused)
{
    (void)device, (void)reason, (void)unused;
    hr_wg_gpu *gpu = user;
    gpu->is_lost = true;
    note_failure(gpu, HR_ERROR_DEVICE, "the WebGPU device was lost", message);
}

static void on_error(const wgDevice *device, uint32_t type, wgStringView message, void *user, void *unused)
{
    (void)device, (void)unused;
    if (type == wgErrorType_OutOfMemory)
        note_failure(user, HR_ERROR_MEMORY, "the WebGPU device is out of memory", message);
    else
        note_failure(user, HR_ERROR_DEVICE, "WebGPU failed", message);
}

static void on_device(uint32_t status, wgDevice device, wgStringView message, void *user, void *unused)
{
    (void)status, (void)unused;
    hr_wg_gpu *gpu = user;
    gpu->device = device;
    if (!device)
        note_failure(gpu, HR_ERROR_DEVICE, "the WebGPU adapter did not open", message);
}

/* Of all the limits, only the size of a buffer is worth more to us than every adapter has. */
static hr_status request_device(hr_wg_gpu *gpu, bool default_limits, hr_error *error)
{
    wgLimits limits = {0};
    if (gpu->wg.AdapterGetLimits(gpu->adapter, &limits) != wgStatus_Success)
        return hr_fail(error, HR_ERROR_DEVICE, "the WebGPU adapter does not tell its limits");
    const size_t most = hr_min(hr_min(limits.maxStorageBufferBindingSize, limits.maxBufferSize), MAX_BINDING_BYTES);
    gpu->limits = (hr_wg_limits){default_limits ? DEFAULT_BINDING_BYTES : most / HR_WG_ALIGNMENT * HR_WG_ALIGNMENT,
                                 MAX_GROUPS, gpu->is_discrete ? DISCRETE_WORK : INTEGRATED_WORK};
    static const uint32_t subgroups = wgNativeFeature_Subgroup;
    const wgDeviceDescriptor descriptor = {
        .requiredFeatureCount = gpu->has_subgroups,
        .requiredFeatures = &subgroups,
        .requiredLimits = default_limits ? NULL : &limits,
        .deviceLostCallbackInfo = {NULL, wgCallbackMode_AllowSpontaneous, on_lost, gpu},
        .uncapturedErrorCallbackInfo = {NULL, on_error, gpu},
    };
    /* wgpu-native answers before it returns. */
    gpu->wg.AdapterRequestDevice(gpu->adapter, &descriptor,
                                 (wgRequestDeviceCallbackInfo){NULL, wgCallbackMode_AllowSpontaneous, on_device, gpu});
    HR_TRY(hr_wg_status(gpu, error));
    if (!gpu->device)
        return hr_fail(error, HR_ERROR_DEVICE, "the WebGPU adapter did not open");
    gpu->queue = gpu->wg.DeviceGetQueue(gpu->device);
    return HR_OK;
}

static void describe(const hr_wg_gpu *gpu, char *text, size_t size)
{
    static const char *const kinds[] = {"discrete", "integrated", "of unknown kind", "software"};
    wgAdapterInfo info = {0};
    if (gpu->wg.AdapterGetInfo(gpu->adapter, &info) != wgStatus_Success)
        return;
    const char *api = info.backendType == wgBackendType_Metal   ? "Metal"
                      : info.backendType == wgBackendType_D3D12 ? "D3D12"
                                                                : "Vulkan";
    (void)snprintf(text, size, "%.*s, %s, through %s, %s subgroups, bindings of %zu MiB%s",
                   (int)hr_min(info.device.length, 80), info.device.data ? info.device.data : "",
                   kinds[rank_of(info.adapterType)], api, gpu->has_subgroups ? "with" : "without",
                   gpu->limits.binding_bytes >> 20, gpu->has_one_product ? ", one product kernel" : "");
    gpu->wg.AdapterInfoFreeMembers(info);
}

hr_status hr_wg_open(hr_wg_gpu *gpu, hr_device *owner, hr_error *error)
{
    bool settings[SETTINGS] = {0};
    HR_TRY(read_settings(settings, error));
    HR_TRY(choose_adapter(gpu, owner->index, error));
    gpu->owner = owner;
    gpu->has_subgroups = !settings[NO_SUBGROUPS] && gpu->wg.AdapterHasFeature(gpu->adapter, wgNativeFeature_Subgroup);
    gpu->has_one_product = settings[ONE_PRODUCT];
    HR_TRY(request_device(gpu, settings[DEFAULT_LIMITS], error));
    describe(gpu, owner->description, sizeof owner->description);

    const size_t parameter_bytes = HR_WG_MAX_DISPATCHES * HR_WG_ALIGNMENT;
    gpu->parameters = calloc(parameter_bytes, 1);
    if (!gpu->parameters)
        return hr_fail_memory(error);
    HR_TRY(
        hr_wg_allocate_for(gpu, wgBufferUsage_Uniform | wgBufferUsage_CopyDst, parameter_bytes, &gpu->uniforms, error));
    HR_TRY(hr_wg_allocate(gpu, HR_WG_ALIGNMENT, &gpu->unread, error));
    HR_TRY(hr_wg_allocate(gpu, HR_WG_ALIGNMENT, &gpu->unwritten, error));
    return hr_wg_mailbox_create(gpu, MAILBOX_BYTES, &gpu->mailbox, error);
}

/* NVIDIA's driver shows no adapter once a process has opened about 25 devices in turn, most likely because Vulkan
 * unloads it with the last instance. So the first instance that had a GPU is never released. */
static bool keep_driver_loaded(const hr_wg_gpu *gpu)
{
    static _Atomic(wgInstance) kept;
    wgInstance none = NULL;
    return gpu->adapter && !gpu->is_software && atomic_compare_exchange_strong(&kept, &none, gpu->instance);
}

void hr_wg_close(hr_wg_gpu *gpu)
{
    if (gpu->queue)
        (void)hr_wg_wait(gpu, NULL);
    hr_wg_buffer *buffers[] = {&gpu->uniforms, &gpu->unread, &gpu->unwritten,
                               &gpu->padded,   &gpu->notes,  &gpu->mailbox.buffer};
    for (size_t i = 0; i < HR_COUNT(buffers); i++)
        hr_wg_release(gpu, buffers[i]);
    hr_wg_free_pipelines(gpu);
    free(gpu->bind_groups);
    free(gpu->parameters);
    if (gpu->is_lost) /* wgpu-native waits for a device that it releases, and panics if that fails */
        return;
    const bool keeps_instance = keep_driver_loaded(gpu);
    if (gpu->queue)
        gpu->wg.QueueRelease(gpu->queue);
    if (gpu->device)
        gpu->wg.DeviceRelease(gpu->device);
    if (gpu->adapter)
        gpu->wg.AdapterRelease(gpu->adapter);
    if (gpu->instance && !keeps_instance)
        gpu->wg.InstanceRelease(gpu->instance);
}

/* A Vulkan driver that is lavapipe, but calls itself a discrete GPU and has the fault that FAULT names:
 *
 *     none
 *     wrong     it drops every dispatch of more than one workgroup
 *     submit    the device is lost at submission number FAULT_AT
 *     wait      the same, but only waiting shows it
 *     compile   it fails to make pipelines, from number FAULT_AT on
 *     late      it fails to make pipelines once it has been given a dispatch
 *     reload    it does not work once it has been unloaded, as NVIDIA's does not after about 25 times
 *     memory    it refuses allocations of more than FAULT_AT bytes
 *
 * LAVAPIPE is the real driver's file. Handles and structs pass through, so no header of Vulkan is needed. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, INCOMPATIBLE_DRIVER = -9, DISCRETE_GPU = 2 };
/* In VkPhysicalDeviceProperties, in the struct that wraps it, and in VkMemoryAllocateInfo. */
enum { TYPE_AT = 16, PROPERTIES_AT = 16, SIZE_AT = 16 };

typedef void (*function)(void);
typedef function finder(void *handle, const char *name);

static struct {
    finder *find_for_device;
    void (*properties)(void *, char *), (*properties_2)(void *, char *);
    void (*dispatch)(void *, uint32_t, uint32_t, uint32_t);
    int (*submit)(void *, uint32_t, const void *, uint64_t);
    int (*wait)(void *, const void *, uint64_t);
    int (*counter)(void *, uint64_t, uint64_t *);
    int (*allocate)(void *, const char *, const void *, uint64_t *);
    int (*compile)(void *, uint64_t, uint32_t, const void *, const void *, uint64_t *);
} real;
static uint64_t submissions, dispatches;

static bool has_fault(const char *name, uint64_t count)
{
    const char *fault = getenv("FAULT"), *at = getenv("FAULT_AT");
    return fault && strcmp(fault, name) == 0 && count >= (at ? strtoull(at, NULL, 10) : 0);
}

static bool is_lost(void)
{
    return has_fault("submit", submissions) || has_fault("wait", submissions);
}

static void properties(void *device, char *found)
{
    real.properties(device, found);
    memcpy(found + TYPE_AT, &(uint32_t){DISCRETE_GPU}, sizeof(uint32_t));
}

static void properties_2(void *device, char *found)
{
    real.properties_2(device, found);
    memcpy(found + PROPERTIES_AT + TYPE_AT, &(uint32_t){DISCRETE_GPU}, sizeof(uint32_t));
}

static void dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z)
{
    dispatches++;
    if (x == 1 || !has_fault("wrong", 0))
        real.dispatch(commands, x, y, z);
}

static int submit(void *queue, uint32_t count, const void *work, uint64_t fence)
{
    return has_fault("submit", ++submissions) ? DEVICE_LOST : real.submit(queue, count, work, fence);
}

static int wait_for(void *device, const void *what, uint64_t timeout)
{
    return is_lost() ? DEVICE_LOST : real.wait(device, what, timeout);
}

/* Until someone waits, the work only seems slow. */
static int counter(void *device, uint64_t semaphore, uint64_t *value)
{
    static uint64_t last;
    const int result = has_fault("submit", submissions) ? DEVICE_LOST : real.counter(device, semaphore, value);
    *value = last = is_lost() ? last : *value;
    return result;
}

static int allocate(void *device, const char *request, const void *allocator, uint64_t *memory)
{
    uint64_t bytes = 0;
    memcpy(&bytes, request + SIZE_AT, sizeof bytes);
    return has_fault("memory", bytes) ? OUT_OF_DEVICE_MEMORY : real.allocate(device, request, allocator, memory);
}

static int compile(void *device, uint64_t cache, uint32_t count, const void *requests, const void *allocator,
                   uint64_t *made)
{
    static atomic_uint pipelines;
    if (has_fault("compile", ++pipelines) || (has_fault("late", 0) && dispatches > 0))
        return OUT_OF_DEVICE_MEMORY;
    return real.compile(device, cache, count, requests, allocator, made);
}

/* The loader also unloads a driver that it has only asked for its extensions. */
__attribute__((destructor)) static void note_unloading(void)
{
    if (real.find_for_device)
        setenv("WAS_UNLOADED", "1", 1);
}

static finder find_for_device;

static function replaced(const char *name, function found)
{
    static const struct {
        const char *name;
        void *real;
        function own;
    } table[] = {
        {"vkGetDeviceProcAddr", &real.find_for_device, (function)find_for_device},
        {"vkGetPhysicalDeviceProperties", &real.properties, (function)properties},
        {"vkGetPhysicalDeviceProperties2", &real.properties_2, (function)properties_2},
        {"vkCmdDispatch", &real.dispatch, (function)dispatch},
        {"vkQueueSubmit", &real.submit, (function)submit},
        {"vkWaitSemaphores", &real.wait, (function)wait_for},
        {"vkGetSemaphoreCounterValue", &real.counter, (function)counter},
        {"vkAllocateMemory", &real.allocate, (function)allocate},
        {"vkCreateComputePipelines", &real.compile, (function)compile},
    };
    for (size_t i = 0; found && i < sizeof table / sizeof *table; i++) {
        if (strcmp(name, table[i].name) == 0) {
            memcpy(table[i].real, &found, sizeof found);
            return table[i].own;
        }
    }
    return found;
}

static function find_for_device(void *device, const char *name)
{
    return replaced(name, real.find_for_device(device, name));
}

static function of_lavapipe(const char *name)
{
    void *address = dlsym(dlopen(getenv("LAVAPIPE"), RTLD_NOW), name);
    function found = NULL;
    memcpy(&found, &address, sizeof found);
    return found;
}

__attribute__((visibility("default"))) int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version);
__attribute__((visibility("default"))) finder vk_icdGetInstanceProcAddr;

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version)
{
    if (has_fault("reload", 0) && getenv("WAS_UNLOADED"))
        return INCOMPATIBLE_DRIVER;
    return ((int (*)(uint32_t *))of_lavapipe(__func__))(version);
}

function vk_icdGetInstanceProcAddr(void *handle, const char *name)
{
    return replaced(name, ((finder *)of_lavapipe(__func__))(handle, name));
}

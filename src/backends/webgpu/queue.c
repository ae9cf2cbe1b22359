/* Recording and submitting work. */
#include "backends/webgpu/gpu.h"
#include "backends/webgpu/panic.h"

typedef struct request {
    hr_wg_gpu *gpu;
    wgCommandBuffer commands;
    uint64_t submission;
} request;

static void submit_commands(void *argument)
{
    const request *r = argument;
    r->gpu->submission = r->gpu->wg.QueueSubmitForIndex(r->gpu->queue, r->commands != NULL, &r->commands);
}

static void await_submission(void *argument)
{
    const request *r = argument;
    r->gpu->wg.DevicePoll(r->gpu->device, true, &r->submission);
}

static void ask_driver(void (*call)(void *), request r)
{
    if (hr_wg_failed(r.gpu) || hr_wg_survive(call, &r))
        return;
    r.gpu->is_lost = true;
    hr_error_set(&r.gpu->failure, HR_ERROR_DEVICE, "the WebGPU device was lost; start again, or use the cpu device");
}

static void end_pass(hr_wg_gpu *gpu)
{
    if (!gpu->pass)
        return;
    gpu->wg.ComputePassEncoderEnd(gpu->pass);
    gpu->wg.ComputePassEncoderRelease(gpu->pass);
    gpu->pass = NULL;
}

static wgCommandEncoder encoder_of(hr_wg_gpu *gpu)
{
    if (!gpu->encoder)
        gpu->encoder = gpu->wg.DeviceCreateCommandEncoder(gpu->device, NULL);
    return gpu->encoder;
}

void hr_wg_submit(hr_wg_gpu *gpu)
{
    end_pass(gpu);
    wgCommandBuffer commands = NULL;
    if (gpu->dispatches > 0 && !hr_wg_failed(gpu))
        gpu->wg.QueueWriteBuffer(gpu->queue, gpu->uniforms.handle, 0, gpu->parameters,
                                 gpu->dispatches * HR_WG_ALIGNMENT);
    if (gpu->encoder && !hr_wg_failed(gpu))
        commands = gpu->wg.CommandEncoderFinish(gpu->encoder, NULL);
    if (commands || gpu->uploaded > 0)
        ask_driver(submit_commands, (request){gpu, commands});
    if (commands)
        gpu->wg.CommandBufferRelease(commands);
    if (gpu->encoder)
        gpu->wg.CommandEncoderRelease(gpu->encoder);
    gpu->encoder = NULL;
    gpu->dispatches = gpu->work = gpu->uploaded = 0;
}

void hr_wg_await(hr_wg_gpu *gpu, uint64_t submission)
{
    if (submission != 0)
        ask_driver(await_submission, (request){gpu, .submission = submission});
}

hr_status hr_wg_wait(hr_wg_gpu *gpu, hr_error *error)
{
    hr_wg_submit(gpu);
    hr_wg_await(gpu, gpu->submission);
    return hr_wg_status(gpu, error);
}

void hr_wg_copy(hr_wg_gpu *gpu, hr_wg_buffer to, size_t to_offset, hr_wg_buffer from, size_t from_offset, size_t bytes)
{
    if (hr_wg_failed(gpu) || bytes == 0)
        return;
    end_pass(gpu);
    gpu->wg.CommandEncoderCopyBufferToBuffer(encoder_of(gpu), from.handle, from.offset + from_offset, to.handle,
                                             to.offset + to_offset, bytes);
}

static void dispatch(hr_wg_gpu *gpu, const hr_wg_launch *launch, const hr_wg_pipeline *pipeline, wgBindGroup bind_group,
                     uint32_t first, uint32_t count)
{
    const uint32_t offset = (uint32_t)(gpu->dispatches++ * HR_WG_ALIGNMENT);
    memcpy(gpu->parameters + offset, launch->parameters, launch->parameter_bytes);
    memcpy(gpu->parameters + offset, &first, sizeof first);
    if (!gpu->pass)
        gpu->pass = gpu->wg.CommandEncoderBeginComputePass(encoder_of(gpu), NULL);
    gpu->wg.ComputePassEncoderSetPipeline(gpu->pass, pipeline->handle);
    gpu->wg.ComputePassEncoderSetBindGroup(gpu->pass, 0, bind_group, 1, &offset);
    gpu->wg.ComputePassEncoderDispatchWorkgroups(gpu->pass, count, 1, 1);
}

void hr_wg_run(hr_wg_gpu *gpu, const hr_wg_launch *launch)
{
    if (launch->groups > UINT32_MAX && !hr_wg_failed(gpu))
        hr_error_set(&gpu->failure, HR_ERROR_DEVICE, "%zu workgroups are more than a kernel counts", launch->groups);
    const hr_wg_pipeline *pipeline = hr_wg_expect(gpu, launch->kernel, launch->type, launch->is_narrow);
    if (!pipeline || gpu->rehearses)
        return;
    if (!pipeline->handle)
        hr_wg_compile_expected(gpu);
    wgBindGroup bind_group = hr_wg_failed(gpu) ? NULL : hr_wg_find_bind_group(gpu, pipeline, launch->buffers);
    if (!bind_group)
        return;
    const uint64_t group_work = hr_max(launch->group_work, 1);
    const size_t most = hr_max(hr_min(gpu->limits.groups, gpu->limits.work / group_work), 1);
    /* Equal dispatches, since a short last one would leave most of the device idle. */
    const size_t share = hr_ceil_div(launch->groups, hr_max(hr_ceil_div(launch->groups, most), 1));
    for (size_t first = 0; first < launch->groups; first += share) {
        const size_t count = hr_min(share, launch->groups - first);
        if (gpu->dispatches == HR_WG_MAX_DISPATCHES || gpu->work + count * group_work > gpu->limits.work)
            hr_wg_submit(gpu);
        if (hr_wg_failed(gpu))
            return;
        dispatch(gpu, launch, pipeline, bind_group, (uint32_t)first, (uint32_t)count);
        gpu->work += count * group_work;
    }
}

/* hr_quantize: writes a model of either format as one GGUF file. */
#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "engine/defaults.h"
#include "engine/quantize_mix.h"
#include "engine/quantize_tensor.h"
#include "formats/paths.h"
#include "headrace.h"
#include "text/chat.h"
#include "text/tokenizer.h"

enum { QUANTIZATION_VERSION = 2 }; /* of GGUF's block layouts */

typedef struct conversion {
    hr_quantize_options options;
    const hr_mix *mix;
    hr_source *source;
    hr_export model;
    hr_gguf_metadata metadata;
    hr_pool *pool;
    hr_new_file file;
} conversion;

static bool is_file_at(const char *path, const struct stat *file)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

/* Files are compared, not names, since links and dots give one file many. */
static bool is_part_of(const hr_source *source, const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return false;
    bool found = false;
    for (size_t i = 0; !found && hr_source_file_path(source, i) != NULL; i++)
        found = is_file_at(hr_source_file_path(source, i), &file);

    /* All else in a model's folder is taken as the model's too, but for the output of an earlier run. */
    DIR *folder = source->format == HR_FORMAT_SAFETENSORS ? opendir(source->path) : NULL;
    if (folder == NULL)
        return found;
    for (const struct dirent *entry = readdir(folder); !found && entry != NULL; entry = readdir(folder)) {
        struct stat other;
        found = !hr_ends_with(entry->d_name, ".gguf") && fstatat(dirfd(folder), entry->d_name, &other, 0) == 0 &&
                S_ISREG(other.st_mode) && other.st_dev == file.st_dev && other.st_ino == file.st_ino;
    }
    closedir(folder);
    return found;
}

/* Leaves out what describes the old file and not the model. */
static void copy_metadata(const hr_source *source, hr_gguf_metadata *metadata)
{
    static const char *const stale[] = {"general.file_type", "general.quantization_version", "general.alignment",
                                        "split.", "quantize.imatrix."};
    for (size_t i = 0; i < source->metadata_count; i++) {
        bool is_stale = false;
        for (size_t s = 0; s < HR_COUNT(stale); s++)
            is_stale |= strncmp(source->metadata[i].key, stale[s], strlen(stale[s])) == 0;
        if (!is_stale)
            hr_gguf_put_value(metadata, &source->metadata[i]);
    }
}

/* GGUF has no do_sample, so a model that states filters but does not sample gets a temperature of 0. */
static hr_status export_sampling(const hr_source *source, hr_gguf_metadata *metadata, hr_error *error)
{
    hr_sampling sampling;
    HR_TRY(hr_sampling_defaults(source, &sampling, error));
    if (sampling.temperature > 0 || sampling.top_k > 0 || sampling.use_top_p || sampling.min_p > 0) {
        hr_gguf_put_f32(metadata, "general.sampling.temp", sampling.temperature);
        hr_gguf_put_i32(metadata, "general.sampling.top_k", (int32_t)sampling.top_k);
    }
    if (sampling.use_top_p)
        hr_gguf_put_f32(metadata, "general.sampling.top_p", sampling.top_p);
    if (sampling.min_p > 0)
        hr_gguf_put_f32(metadata, "general.sampling.min_p", sampling.min_p);
    if (sampling.repeat_penalty != 0 && sampling.repeat_penalty != 1)
        hr_gguf_put_f32(metadata, "general.sampling.penalty_repeat", sampling.repeat_penalty);
    return HR_OK;
}

static hr_status export_folder(conversion *work, hr_error *error)
{
    hr_tokenizer *tokenizer = NULL;
    HR_TRY(export_sampling(work->source, &work->metadata, error));
    HR_TRY(hr_suppressed_export(work->source, work->model.vocabulary, &work->metadata, error));
    HR_TRY(hr_tokenizer_load(work->source, &tokenizer, error));
    if (work->model.shape.pooling.appends_end)
        hr_tokenizer_append_end(tokenizer);
    if (work->model.shape.pooling.task == HR_TASK_RERANK)
        hr_tokenizer_export_pair(tokenizer, &work->metadata);
    const hr_status status = hr_tokenizer_export(tokenizer, work->model.vocabulary, &work->metadata, error);
    hr_tokenizer_free(tokenizer);
    return status == HR_OK ? hr_template_export(work->source, &work->metadata, error) : status;
}

static hr_status write_header(conversion *work, hr_error *error)
{
    hr_gguf_put_u32(&work->metadata, "general.quantization_version", QUANTIZATION_VERSION);
    hr_gguf_put_u32(&work->metadata, "general.file_type", work->mix->file_type);
    hr_gguf_metadata entries = {0};
    size_t offset = 0;
    for (size_t i = 0; i < work->model.tensor_count; i++) {
        const hr_export_tensor *tensor = &work->model.tensors[i];
        const size_t rows = tensor->matrix.rows / hr_max(tensor->experts, 1);
        const size_t shape[] = {tensor->experts, rows, tensor->matrix.columns};
        const size_t dimensions = tensor->experts != 0 ? 3 : tensor->is_vector && rows == 1 ? 1 : 2;
        hr_gguf_put_tensor(&entries, tensor->name, hr_mix_choose(work->mix, &work->model, tensor),
                           shape + HR_COUNT(shape) - dimensions, dimensions, &offset);
    }
    hr_bytes header = {0};
    hr_gguf_put_header(&header, &work->metadata, &entries);
    const hr_status status =
        header.failed ? hr_fail_memory(error) : hr_new_file_write(&work->file, header.data, header.length, error);
    hr_bytes_free(&header);
    hr_bytes_free(&entries.bytes);
    return status;
}

static uint64_t written_bytes(const conversion *work, const hr_export_tensor *tensor)
{
    const hr_type_info *type = hr_mix_choose(work->mix, &work->model, tensor);
    return tensor->matrix.rows * hr_row_bytes(type, tensor->matrix.columns);
}

static hr_status write_tensors(conversion *work, hr_error *error)
{
    uint64_t total = 0;
    for (size_t i = 0; i < work->model.tensor_count; i++)
        total += written_bytes(work, &work->model.tensors[i]);
    uint64_t done = 0;
    for (size_t i = 0; i < work->model.tensor_count; i++) {
        const hr_export_tensor *tensor = &work->model.tensors[i];
        const hr_type_info *type = hr_mix_choose(work->mix, &work->model, tensor);
        const hr_status status = hr_quantize_tensor(work->pool, tensor, type, &work->file, error);
        if (status == HR_ERROR_NUMERIC)
            hr_error_prefix(error, "%s", work->source->path);
        HR_TRY(status);
        done += written_bytes(work, tensor);
        if (work->options.progress != NULL && !work->options.progress(work->options.user, tensor->name, done, total))
            return hr_fail(error, HR_ERROR_CANCELLED, "cancelled: %s was not written", work->file.path);
    }
    return HR_OK;
}

static hr_status convert(conversion *work, const char *path, const char *out_path, hr_error *error)
{
    HR_TRY(hr_mix_find(work->options.type, &work->mix, error));
    HR_TRY(hr_source_open(path, HR_SOURCE_WHOLE, &work->source, error));
    if (is_part_of(work->source, out_path))
        return hr_fail(error, HR_ERROR_ARGUMENT, "%s is a file of the source model: choose another name for the output",
                       out_path);
    HR_TRY(hr_family_export(work->source, HR_POOL_UNSTATED, &work->model, &work->metadata, error));
    if (work->source->format == HR_FORMAT_GGUF)
        copy_metadata(work->source, &work->metadata);
    else
        HR_TRY(export_folder(work, error));
    HR_TRY(hr_pool_create(work->options.threads, &work->pool, error));
    HR_TRY(hr_new_file_open(out_path, &work->file, error));
    HR_TRY(write_header(work, error));
    HR_TRY(write_tensors(work, error));
    return hr_new_file_commit(&work->file, error);
}

hr_status hr_quantize(const char *path, const char *out_path, const hr_quantize_options *options, hr_error *error)
{
    if (out_path == NULL || out_path[0] == '\0')
        return hr_fail(error, HR_ERROR_ARGUMENT, "the output's path is empty: name the GGUF file to write");
    conversion work = {0};
    HR_TRY(hr_sized_read(&work.options, sizeof work.options, options, "hr_quantize_options", error));
    const hr_status status = convert(&work, path, out_path, error);
    hr_new_file_close(&work.file);
    if (work.pool != NULL)
        hr_pool_destroy(work.pool);
    hr_bytes_free(&work.metadata.bytes);
    hr_arena_free(&work.model.arena);
    hr_source_close(work.source);
    return status;
}

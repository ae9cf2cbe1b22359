/* A job's life, and the reply that gathers in it. */
#include "server/job.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/os.h"
#include "base/utf8.h"

hr_job *hr_job_create(const hr_service *service, const hr_route *route)
{
    hr_job *job = malloc(sizeof *job);
    if (job == NULL)
        return NULL;
    *job = (hr_job){.service = service, .route = route, .created = time(NULL), .arrived = hr_seconds()};
    snprintf(job->id, sizeof job->id, "%016" PRIx64 "%08" PRIx32, hr_entropy(), (uint32_t)hr_entropy());
    return job;
}

void hr_job_destroy(hr_job *job)
{
    if (job == NULL)
        return;
    for (size_t i = 0; i < job->choice_count; i++) {
        hr_choice *choice = &job->choices[i];
        for (size_t b = 0; b < choice->block_count; b++)
            hr_bytes_free(&choice->blocks[b].text);
        free(choice->blocks);
        hr_bytes_free(&choice->notes);
    }
    hr_reply_form_destroy(job->form);
    hr_bytes_free(&job->input);
    hr_bytes_free(&job->out);
    hr_arena_free(&job->arena);
    free(job);
}

/* Faults */

static void set_fault(hr_fault *fault, int status, const char *param)
{
    fault->status = status;
    snprintf(fault->param, sizeof fault->param, "%s", param != NULL ? param : "");
}

bool hr_job_refuse(hr_job *job, int status, const char *param, const char *format, ...)
{
    set_fault(&job->fault, status, param);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job->fault.message, sizeof job->fault.message, format, arguments);
    va_end(arguments);
    return false;
}

static int status_of(hr_status status)
{
    switch (status) {
    case HR_ERROR_ARGUMENT:
    case HR_ERROR_FORMAT:
    case HR_ERROR_UNSUPPORTED:
    case HR_ERROR_LIMIT:
        return 400;
    case HR_ERROR_MEMORY:
        return 503;
    default:
        return 500;
    }
}

/* The length of a path with no slashes at its end. */
static size_t trim_slashes(const char *path, size_t length)
{
    while (length > 0 && path[length - 1] == '/')
        length--;
    return length;
}

/* Takes the folders off each word that starts with the path, and gives their length. */
static size_t hide_folders(char *message, const char *path, size_t length)
{
    size_t folders = length;
    while (folders > 0 && path[folders - 1] != '/')
        folders--;
    for (char *at = message; folders > 0 && *at != '\0'; at++)
        if ((at == message || strchr(" (\"'", at[-1]) != NULL) && strncmp(at, path, length) == 0 &&
            strchr("/:,; )\"'", at[length]) != NULL)
            memmove(at, at + folders, strlen(at + folders) + 1);
    return folders;
}

static void hide_paths(char *message, const hr_service *service)
{
    const char *model = service->model_path, *chat = service->template_path;
    if (chat != NULL)
        hide_folders(message, chat, strlen(chat));
    const size_t folders = hide_folders(message, model, trim_slashes(model, strlen(model)));
    hide_folders(message, model, trim_slashes(model, folders)); /* a model may be named by one file of its folder */
}

void hr_fault_from_error(hr_fault *fault, const hr_service *service, const char *param, const hr_error *error)
{
    set_fault(fault, status_of(error->status), param);
    memcpy(fault->message, error->message, strlen(error->message) + 1);
    if (service != NULL && service->model_path != NULL) /* a request may come before the model has loaded */
        hide_paths(fault->message, service);
}

bool hr_job_fail(hr_job *job, const char *param, const hr_error *error)
{
    hr_fault_from_error(&job->fault, job->service, param, error);
    return false;
}

bool hr_job_fail_memory(hr_job *job)
{
    return hr_job_refuse(job, 503, NULL, "the server is out of memory; try again, or send less");
}

/* Reading */

static bool parse_body(hr_job *job)
{
    hr_error error;
    hr_bytes_append_text(&job->input, "");
    hr_status status = hr_bytes_status(&job->input, &error);
    if (status == HR_OK)
        status = hr_text_decode(&job->input, "the request", &error);
    if (status == HR_OK)
        status = hr_json_parse(&job->arena, job->input.data, job->input.length, "the request", &job->body, &error);
    hr_bytes_free(&job->input);
    if (status != HR_OK)
        return hr_job_fail(job, NULL, &error);
    return job->body->kind == HR_JSON_OBJECT || hr_job_refuse(job, 400, NULL, "the request must be a JSON object");
}

bool hr_job_read(hr_job *job)
{
    return (!job->has_body || parse_body(job)) && job->route->read(job);
}

/* The reply */

static bool start_block(hr_job *job, hr_choice *choice, const hr_part *part)
{
    if (!HR_GROW(choice->blocks, choice->block_capacity, choice->block_count + 1))
        return false;
    hr_block *block = &choice->blocks[choice->block_count++];
    *block = (hr_block){.kind = part->kind};
    hr_bytes_append_text(&block->text, "");
    if (part->kind != HR_PART_CALL)
        return true;
    choice->call_count++;
    block->name = hr_arena_string(&job->arena, part->text, part->length);
    return block->name != NULL;
}

static bool add_part(hr_job *job, size_t index, const hr_part *part)
{
    hr_choice *choice = &job->choices[index];
    const hr_part_kind kind = part->kind == HR_PART_ARGUMENTS ? HR_PART_CALL : part->kind;
    const bool is_new =
        part->kind == HR_PART_CALL || choice->block_count == 0 || choice->blocks[choice->block_count - 1].kind != kind;
    if (is_new && !start_block(job, choice, part))
        return false;
    hr_bytes *text = &choice->blocks[choice->block_count - 1].text;
    if (part->kind != HR_PART_CALL)
        hr_bytes_append(text, part->text, part->length);
    if (text->failed)
        return false;
    if (job->route->part != NULL)
        job->route->part(job, index, part, is_new);
    return true;
}

/* False if memory ran out. */
static bool add_generated(hr_job *job, size_t index, const hr_piece *piece)
{
    hr_choice *choice = &job->choices[index];
    choice->cached_count = piece->cached_tokens;
    choice->seed = piece->seed;
    if (job->is_stream && !job->is_open) {
        job->is_open = true;
        if (job->route->open != NULL)
            job->route->open(job);
    }
    if (choice->is_empty) {
        choice->finish = HR_FINISH_LENGTH;
        return true;
    }
    choice->token_count++;
    choice->reasoning_count += piece->is_reasoning;
    for (const hr_part *part = piece->parts; part != NULL; part = part->next)
        if (!add_part(job, index, part))
            return false;
    choice->finish = piece->finish;
    choice->stop = piece->stop;
    return true;
}

void hr_job_add(hr_job *job, size_t index, const hr_piece *piece)
{
    if (!piece->is_prompt && !add_generated(job, index, piece)) {
        hr_job_fail_memory(job);
        return;
    }
    if (job->route->token != NULL)
        job->route->token(job, index, piece);
    if (job->choices[index].notes.failed)
        hr_job_fail_memory(job);
}

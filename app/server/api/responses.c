/* The routes of OpenAI's Responses: the events of a reply as it grows, and fetching or deleting a stored one. */
#include "server/api/responses.h"

#include <string.h>

#include "base/json_out.h"
#include "server/api/events.h"
#include "server/api/fields.h"
#include "server/api/logprobs.h"
#include "server/api/store.h"
#include "server/routes.h"

typedef struct reply {
    hr_responses_request request;
    hr_item *first, *last;
    size_t calls;
    size_t sent;   /* bytes of the last item */
    size_t placed; /* bytes of the notes that belong to an item; the rest wait for their text */
    size_t events;
} reply;

static bool read_request(hr_job *job)
{
    reply *state = job->state = hr_arena_alloc(&job->arena, 1, sizeof *state);
    return state != NULL ? hr_responses_read(job, &state->request) : hr_job_fail_memory(job);
}

/* Events */

static void open_event(hr_job *job, const char *subject, const char *step)
{
    reply *state = job->state;
    hr_event_open(&job->out, hr_field_path("response.%s%s", subject, step).text);
    hr_json_put_count(&job->out, "sequence_number", state->events++);
}

static void send_response(hr_job *job, const char *step, bool is_stored)
{
    open_event(job, step, "");
    hr_json_put_key(&job->out, "response");
    hr_response_write(job, &job->out, ((const reply *)job->state)->first, is_stored);
    hr_event_close(&job->out);
}

static void open_stream(hr_job *job)
{
    const reply *state = job->state;
    send_response(job, "created", state->request.is_stored);
    send_response(job, "in_progress", state->request.is_stored);
}

static hr_part_kind kind_of(const hr_job *job, const hr_item *item)
{
    return job->choices->blocks[item->index].kind;
}

/* An event about what an item holds. With no `subject` it is about the item's text. */
static void open_inner_event(hr_job *job, const hr_item *item, const char *subject, const char *step)
{
    static const char *const texts[] = {[HR_PART_ANSWER] = "output_text",
                                        [HR_PART_REASONING] = "reasoning_text",
                                        [HR_PART_CALL] = "function_call_arguments"};
    const hr_part_kind kind = kind_of(job, item);
    open_event(job, subject != NULL ? subject : hr_item_is_custom(item) ? "custom_tool_call_input" : texts[kind], step);
    hr_item_put_id(job, &job->out, "item_id", item);
    hr_json_put_count(&job->out, "output_index", item->index);
    if (kind != HR_PART_CALL)
        hr_json_put_count(&job->out, "content_index", 0);
}

static void send_item(hr_job *job, const hr_item *item, const char *step, hr_item_form form)
{
    open_event(job, "output_item", step);
    hr_json_put_count(&job->out, "output_index", item->index);
    hr_json_put_key(&job->out, "item");
    hr_item_write(job, &job->out, item, form);
    hr_event_close(&job->out);
}

static void send_part(hr_job *job, const hr_item *item, const char *step, hr_item_form form)
{
    if (kind_of(job, item) == HR_PART_CALL)
        return;
    open_inner_event(job, item, "content_part", step);
    hr_json_put_key(&job->out, "part");
    hr_item_write_part(job, &job->out, item, form);
    hr_event_close(&job->out);
}

static void send_whole_text(hr_job *job, const hr_item *item)
{
    const hr_block *block = &job->choices->blocks[item->index];
    hr_bytes *out = &job->out;
    if (hr_item_is_custom(item)) { /* its text is known only now, from the arguments */
        open_inner_event(job, item, NULL, ".delta");
        hr_item_put_input(job, out, "delta", item);
        hr_event_close(out);
    }
    open_inner_event(job, item, NULL, ".done");
    if (hr_item_is_custom(item))
        hr_item_put_input(job, out, "input", item);
    else
        hr_json_put_string(out, block->kind == HR_PART_CALL ? "arguments" : "text", block->text.data,
                           block->text.length);
    if (block->kind == HR_PART_CALL)
        hr_json_put_text(out, "name", item->alias != NULL ? item->alias->name : block->name);
    if (block->kind == HR_PART_ANSWER)
        hr_item_put_logprobs(job, out, item->first_note, item->end_note);
    hr_event_close(out);
}

/* Items */

static void end_item(hr_job *job, const char *status)
{
    hr_item *item = ((reply *)job->state)->last;
    if (item == NULL)
        return;
    item->status = status;
    if (!job->is_stream)
        return;
    send_whole_text(job, item);
    send_part(job, item, ".done", HR_ITEM_WHOLE);
    send_item(job, item, ".done", HR_ITEM_WHOLE);
}

static bool start_item(hr_job *job, size_t index)
{
    reply *state = job->state;
    const char *tool = job->choices->blocks[index].name;
    hr_item *item = hr_arena_alloc(&job->arena, 1, sizeof *item);
    if (item == NULL)
        return hr_job_fail_memory(job);
    end_item(job, "completed");
    *item = (hr_item){.index = index, .status = "in_progress", .first_note = state->placed, .end_note = state->placed};
    if (tool != NULL) {
        item->call = state->calls++;
        item->alias = state->request.aliases;
        while (item->alias != NULL && strcmp(item->alias->function, tool) != 0)
            item->alias = item->alias->next;
    }
    *(state->last != NULL ? &state->last->next : &state->first) = item;
    state->last = item;
    state->sent = 0;
    if (job->is_stream) {
        send_item(job, item, ".added", HR_ITEM_EMPTY);
        send_part(job, item, ".added", HR_ITEM_EMPTY);
    }
    return true;
}

/* Takes in what is new of the last item. */
static void grow_item(hr_job *job)
{
    reply *state = job->state;
    hr_item *item = state->last;
    const hr_block *block = &job->choices->blocks[item->index];
    const size_t sent = state->sent, placed = state->placed;
    if (sent == block->text.length)
        return;
    state->sent = block->text.length;
    if (block->kind == HR_PART_ANSWER)
        item->end_note = state->placed = job->choices->notes.length;
    if (!job->is_stream || hr_item_is_custom(item))
        return;
    open_inner_event(job, item, NULL, ".delta");
    hr_json_put_string(&job->out, "delta", block->text.data + sent, block->text.length - sent);
    if (block->kind == HR_PART_ANSWER)
        hr_item_put_logprobs(job, &job->out, placed, state->placed);
    hr_event_close(&job->out);
}

/* A token that lets nothing out, such as half a character, has its log probability listed with the text that follows,
 * if that is answer. */
static void take_token(hr_job *job, size_t index, const hr_piece *piece)
{
    reply *state = job->state;
    hr_choice *choice = &job->choices[index];
    if (choice->sampling.logprobs && piece->finish != HR_FINISH_END) {
        hr_bytes_append_byte(&choice->notes, ',');
        hr_api_write_entry(job, &choice->notes, piece);
    }
    if (state->last != NULL)
        grow_item(job);
    for (size_t next = state->last != NULL ? state->last->index + 1 : 0; next < choice->block_count; next++) {
        if (!start_item(job, next))
            return;
        grow_item(job);
    }
    if (piece->is_reasoning || piece->parts != NULL)
        hr_bytes_truncate(&choice->notes, state->placed);
}

/* The end */

static bool store(hr_job *job, const hr_bytes *response)
{
    const reply *state = job->state;
    const hr_field_name id = hr_field_path(HR_RESPONSE_ID, job->id);
    hr_record record = {.id = id.text,
                        .previous = state->request.previous,
                        .earlier = state->request.earlier,
                        .input = state->request.input,
                        .response = *response};
    for (const hr_item *item = state->first; item != NULL; item = item->next) {
        hr_item_write(job, &record.output, item, HR_ITEM_PLAIN);
        hr_bytes_append_byte(&record.output, ',');
    }
    const bool is_stored =
        !response->failed && !record.output.failed && hr_store_put(job->service->store, &record, NULL) == HR_OK;
    hr_bytes_free(&record.output);
    return is_stored;
}

/* A reply that the store cannot take is still worth having, and says that it was not stored. */
static void finish(hr_job *job)
{
    const reply *state = job->state;
    hr_bytes response = {0};
    end_item(job, hr_response_status(job));
    hr_response_write(job, &response, state->first, state->request.is_stored);
    if (state->request.is_stored && !store(job, &response)) {
        hr_bytes_free(&response);
        hr_response_write(job, &response, state->first, false);
    }
    if (job->is_stream) {
        open_event(job, hr_response_status(job), "");
        hr_json_put_key(&job->out, "response");
    }
    hr_bytes_append(&job->out, response.data, response.length);
    if (job->is_stream)
        hr_event_close(&job->out);
    job->out.failed |= response.failed;
    hr_bytes_free(&response);
}

/* The last item gets no event of its own, since an agent would run a call that it is told is done. */
static void fail(hr_job *job)
{
    const reply *state = job->state;
    if (!job->is_open) {
        hr_openai_fail(job);
        return;
    }
    if (state->last != NULL)
        state->last->status = "incomplete";
    send_response(job, "failed", false);
}

const hr_route hr_route_responses = {
    .read = read_request, .open = open_stream, .token = take_token, .finish = finish, .fail = fail};

/* Stored responses */

static bool refuse_missing(hr_job *job)
{
    if (strchr(job->operand, '/') != NULL)
        return hr_job_refuse(job, 404, NULL, "there is no route below a response's id; fetch the response itself");
    return hr_job_refuse(job, 404, NULL, "Response with id '%.100s' not found. " HR_STORE_REMEDY, job->operand);
}

static bool get_response(hr_job *job)
{
    return hr_store_get(job->service->store, job->operand, HR_STORED_RESPONSE, &job->out) || refuse_missing(job);
}

static bool delete_response(hr_job *job)
{
    if (!hr_store_delete(job->service->store, job->operand))
        return refuse_missing(job);
    hr_bytes_append_byte(&job->out, '{');
    hr_json_put_text(&job->out, "id", job->operand);
    hr_bytes_append_text(&job->out, ", \"object\": \"response\", \"deleted\": true}");
    return true;
}

const hr_route hr_route_response_get = {.read = get_response, .fail = hr_openai_fail};
const hr_route hr_route_response_delete = {.read = delete_response, .fail = hr_openai_fail};

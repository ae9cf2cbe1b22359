/* The schema compiler's failures, its limits on memory and work, and the table of what it has worked out before. */
#include "text/schema/shapes.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

enum { LONGEST_POINTER = 400, BYTES_PER_STEP = 32 };

static void append_key(hr_bytes *pointer, const hr_json *key)
{
    for (size_t i = 0; i < key->count; i++) {
        const char byte = key->string[i];
        if (byte == '~' || byte == '/')
            hr_bytes_append_text(pointer, byte == '~' ? "~0" : "~1");
        else if ((unsigned char)byte < ' ')
            hr_bytes_printf(pointer, "%%%02X", (unsigned)byte);
        else
            hr_bytes_append_byte(pointer, byte);
    }
}

/* Only a failure needs a pointer, so it is searched for and not carried along. */
static bool find_pointer(const hr_json *json, const hr_json *wanted, hr_bytes *pointer)
{
    if (json == wanted)
        return true;
    const size_t length = pointer->length;
    const bool is_object = json->kind == HR_JSON_OBJECT;
    for (size_t i = 0; (is_object || json->kind == HR_JSON_ARRAY) && i < json->count; i++) {
        hr_bytes_append_byte(pointer, '/');
        if (is_object)
            append_key(pointer, &json->members[i].key);
        else
            hr_bytes_printf(pointer, "%zu", i);
        if (find_pointer(is_object ? &json->members[i].value : &json->items[i], wanted, pointer))
            return true;
        hr_bytes_truncate(pointer, length);
    }
    return false;
}

void hr_schema_fail(hr_schema *schema, hr_status status, const hr_json *where, const char *format, ...)
{
    if (hr_schema_failed(schema))
        return;
    char message[sizeof schema->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    hr_error_set(&schema->error, status, "%.*s", (int)hr_utf8_valid_length(message, strlen(message)), message);

    hr_bytes pointer = {0};
    hr_bytes_append_byte(&pointer, '#');
    if (where && schema->json && find_pointer(schema->json, where, &pointer) && !pointer.failed) {
        const bool cut = pointer.length > LONGEST_POINTER;
        const size_t length = hr_utf8_valid_length(pointer.data, cut ? LONGEST_POINTER : pointer.length);
        hr_error_prefix(&schema->error, "%.*s%s", (int)length, pointer.data, cut ? "..." : "");
    }
    hr_bytes_free(&pointer);
}

static void fail_large(hr_schema *schema)
{
    hr_schema_fail(schema, HR_ERROR_LIMIT, NULL,
                   "the schema is too large or too intricate to compile: use fewer properties, or fewer anyOf, oneOf "
                   "and not on one value");
}

bool hr_schema_spend(hr_schema *schema, size_t steps)
{
    if (steps > HR_SCHEMA_MAX_WORK - schema->work)
        fail_large(schema);
    else
        schema->work += steps;
    /* The schemas of a request share a grammar, and its limit is theirs too. */
    if (!hr_schema_failed(schema) && !hr_grammar_spend(schema->grammar, steps))
        hr_grammar_status(schema->grammar, &schema->error);
    return !hr_schema_failed(schema);
}

void *hr_schema_alloc(hr_schema *schema, size_t count, size_t size)
{
    if (count > (HR_SCHEMA_MAX_BYTES - schema->bytes) / size)
        fail_large(schema);
    if (!hr_schema_spend(schema, count * size / BYTES_PER_STEP))
        return NULL;
    schema->bytes += count * size;
    void *memory = hr_arena_alloc(&schema->arena, count ? count : 1, size);
    if (!memory)
        hr_schema_fail(schema, HR_ERROR_MEMORY, NULL, "out of memory");
    return memory;
}

char *hr_schema_copy_text(hr_schema *schema, const char *text, size_t length)
{
    char *copy = hr_schema_alloc(schema, length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

typedef struct hr_schema_slot {
    const void *a, *b, *value; /* a slot with no value is free */
    unsigned memo;
} slot;

static slot *find_slot(const hr_schema *schema, unsigned memo, const void *a, const void *b)
{
    const uint64_t odd = 0x9E3779B97F4A7C15;
    for (uint64_t at = ((((uintptr_t)a + memo) * odd + (uintptr_t)b) * odd) >> 32;; at++) {
        slot *found = &schema->slots[at & (schema->slot_count - 1)];
        if (!found->value || (found->a == a && found->b == b && found->memo == memo))
            return found;
    }
}

void *hr_schema_recall(const hr_schema *schema, unsigned memo, const void *a, const void *b)
{
    return schema->slot_count ? (void *)find_slot(schema, memo, a, b)->value : NULL;
}

static bool grow_slots(hr_schema *schema)
{
    const slot *old = schema->slots;
    const size_t old_count = schema->slot_count;
    const size_t count = old_count ? 2 * old_count : 64;
    slot *slots = hr_schema_alloc(schema, count, sizeof *slots);
    if (!slots)
        return false;
    schema->slots = slots;
    schema->slot_count = count;
    for (size_t i = 0; i < old_count; i++)
        if (old[i].value)
            *find_slot(schema, old[i].memo, old[i].a, old[i].b) = old[i];
    return true;
}

void hr_schema_remember(hr_schema *schema, unsigned memo, const void *a, const void *b, const void *value)
{
    if (!value || (4 * schema->slots_used >= 3 * schema->slot_count && !grow_slots(schema)))
        return;
    *find_slot(schema, memo, a, b) = (slot){a, b, value, memo};
    schema->slots_used++;
}

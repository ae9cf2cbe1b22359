/* Tells what a file is from its first bytes. */
#include "formats/sniff.h"

#include <strings.h>

#include "base/numbers.h"

static bool starts_with(const hr_mapping *file, const char *magic)
{
    return file->size >= strlen(magic) && memcmp(file->data, magic, strlen(magic)) == 0;
}

bool hr_looks_like_gguf(const hr_mapping *file)
{
    return starts_with(file, "GGUF");
}

bool hr_looks_like_safetensors(const hr_mapping *file)
{
    return file->size > 8 && file->data[8] == '{' && !hr_looks_like_gguf(file);
}

static bool looks_like_pickle(const hr_mapping *file)
{
    return file->size >= 2 && file->data[0] == 0x80 && file->data[1] >= 2 && file->data[1] <= 5;
}

/* The first bytes as a string, less a BOM, NULs and leading space, so that ASCII saved as UTF-16 reads the same. */
typedef struct opening {
    char text[64];
} opening;

static opening opening_of(const hr_mapping *file)
{
    opening found = {{0}};
    size_t length = 0;
    for (size_t i = 0; i < hr_min(file->size, 1024) && length + 1 < sizeof found.text; i++)
        if (file->data[i] != 0 && (length > 0 || (file->data[i] > ' ' && file->data[i] < 0x80)))
            found.text[length++] = (char)file->data[i];
    return found;
}

static bool opens_with(const opening *start, const char *text)
{
    return strncasecmp(start->text, text, strlen(text)) == 0;
}

static const char *impostor(const hr_mapping *file)
{
    const opening start = opening_of(file);
    if (opens_with(&start, "version https://git-lfs"))
        return "a git-lfs pointer, not the file that it stands for: run `git lfs pull`, or download the file itself";
    if (opens_with(&start, "<!doctype html") || opens_with(&start, "<html") || opens_with(&start, "<head"))
        return "an HTML page, not a model's file: download it again from its direct link (with /resolve/ in place of "
               "/blob/), signed in if the model is gated";
    if (hr_looks_like_safetensors(file) && file->data[7] == 0)
        return NULL; /* its length may spell any of the magic numbers below */
    if (starts_with(file, "PK\3\4"))
        return "a zip archive, such as a PyTorch pickle checkpoint (.bin, .pt): use the model's safetensors or GGUF "
               "files";
    if (looks_like_pickle(file))
        return "a Python pickle, such as a PyTorch checkpoint (.bin, .pt): use the model's safetensors or GGUF files";
    static const char *const old_magics[] = {"lmgg", "fmgg", "tjgg", "algg", "ggml", "ggmf", "ggjt"};
    for (size_t i = 0; i < HR_COUNT(old_magics); i++)
        if (starts_with(file, old_magics[i]))
            return "an old GGML file, from before GGUF: download a GGUF file of the model";
    if (starts_with(file, "\x1f\x8b\x08"))
        return "a gzip archive: unpack it first";
    return NULL;
}

hr_status hr_refuse_impostor(const char *path, const hr_mapping *file, hr_error *error)
{
    const char *what = impostor(file);
    return what != NULL ? hr_fail(error, HR_ERROR_FORMAT, "%s is %s", path, what) : HR_OK;
}

hr_status hr_refuse_file(const char *path, const hr_mapping *file, const char *wanted, hr_error *error)
{
    HR_TRY(hr_refuse_impostor(path, file, error));
    if (file->size == 0)
        return hr_fail(error, HR_ERROR_FORMAT, "%s is empty (0 bytes): download it again", path);

    /* A server's refusal is often saved in place of the file, and then its words are the best explanation. */
    const size_t window = hr_min(file->size, 60);
    size_t printable = 0;
    while (printable < window && file->data[printable] >= ' ' && file->data[printable] <= '~')
        printable++;
    if (printable >= hr_min(window, 12))
        return hr_fail(error, HR_ERROR_FORMAT, "%s is not %s: it holds text that starts \"%.*s\"", path, wanted,
                       (int)printable, (const char *)file->data);
    return hr_fail(error, HR_ERROR_FORMAT, "%s is not %s: check the path, or download it again", path, wanted);
}

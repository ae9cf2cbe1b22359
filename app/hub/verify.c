/* Hashes with OpenSSL's libcrypto, which uses the processor's SHA instructions and which libcurl has already loaded.
 * The file is read back, so the check covers a part that an earlier run wrote. */
#include "verify.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <openssl/evp.h>

#include "base/numbers.h"
#include "dynamic.h"
#include "progress.h"

typedef struct crypto {
    HR_DYNAMIC_MEMBER(EVP_MD_CTX_new);
    HR_DYNAMIC_MEMBER(EVP_MD_CTX_free);
    HR_DYNAMIC_MEMBER(EVP_DigestInit);
    HR_DYNAMIC_MEMBER(EVP_DigestUpdate);
    HR_DYNAMIC_MEMBER(EVP_DigestFinal);
    HR_DYNAMIC_MEMBER(EVP_sha1);
    HR_DYNAMIC_MEMBER(EVP_sha256);
} crypto;

static hr_status load_crypto(crypto *api, hr_error *error)
{
    const hr_dynamic_symbol symbols[] = {
        HR_DYNAMIC_SYMBOL(api, EVP_MD_CTX_new),  HR_DYNAMIC_SYMBOL(api, EVP_MD_CTX_free),
        HR_DYNAMIC_SYMBOL(api, EVP_DigestInit),  HR_DYNAMIC_SYMBOL(api, EVP_DigestUpdate),
        HR_DYNAMIC_SYMBOL(api, EVP_DigestFinal), HR_DYNAMIC_SYMBOL(api, EVP_sha1),
        HR_DYNAMIC_SYMBOL(api, EVP_sha256),
    };
    static const char *const files[] = {"libcrypto.so.3", "libcrypto.so.4", "libcrypto.so.1.1", NULL};
    return hr_dynamic_load(files, "openssl", symbols, HR_COUNT(symbols), error);
}

static hr_status hash_file(const crypto *api, EVP_MD_CTX *context, int descriptor, const hr_hub_file *file,
                           char hex[2 * EVP_MAX_MD_SIZE + 1], hr_error *error)
{
    char buffer[1 << 16];
    bool sound = api->EVP_DigestInit(context, file->sha256 ? api->EVP_sha256() : api->EVP_sha1());
    if (sound && !file->sha256) {
        const int length = snprintf(buffer, sizeof buffer, "blob %" PRIu64, file->size);
        sound = api->EVP_DigestUpdate(context, buffer, (size_t)length + 1);
    }
    hr_progress progress = hr_progress_start("verifying", file->path, 0, file->size);
    ssize_t got = 0;
    for (off_t at = 0; sound && (got = pread(descriptor, buffer, sizeof buffer, at)) > 0; at += got) {
        sound = api->EVP_DigestUpdate(context, buffer, (size_t)got);
        hr_progress_update(&progress, (uint64_t)at);
    }
    const int code = errno;
    hr_progress_clear(&progress);
    if (got < 0)
        return hr_fail(error, HR_ERROR_IO, "cannot read the download back: %s", strerror(code));
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (!sound || !api->EVP_DigestFinal(context, digest, &size))
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "OpenSSL refused to compute a hash: check its configuration");
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return HR_OK;
}

hr_status hr_hub_verify(int descriptor, const hr_hub_file *file, bool *matches, hr_error *error)
{
    crypto api = {0};
    HR_TRY(load_crypto(&api, error));
    EVP_MD_CTX *context = api.EVP_MD_CTX_new();
    if (!context)
        return hr_fail_memory(error);
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    const hr_status status = hash_file(&api, context, descriptor, file, hex, error);
    api.EVP_MD_CTX_free(context);
    *matches = !strcmp(hex, hr_hub_etag(file));
    return status;
}

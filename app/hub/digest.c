/* Hashes with CommonCrypto on macOS, and elsewhere with OpenSSL's libcrypto, which libcurl has already loaded. */
#include "digest.h"

#include <stdlib.h>

#if defined(__APPLE__)

#include <CommonCrypto/CommonDigest.h>

struct hr_digest {
    bool is_sha256;
    CC_SHA1_CTX sha1;
    CC_SHA256_CTX sha256;
};

hr_status hr_digest_open(bool is_sha256, hr_digest **digest, hr_error *error)
{
    hr_digest *made = *digest = calloc(1, sizeof *made);
    if (!made)
        return hr_fail_memory(error);
    made->is_sha256 = is_sha256;
    CC_SHA1_Init(&made->sha1);
    CC_SHA256_Init(&made->sha256);
    return HR_OK;
}

void hr_digest_add(hr_digest *digest, const void *data, uint32_t size)
{
    if (digest->is_sha256)
        CC_SHA256_Update(&digest->sha256, data, size);
    else
        CC_SHA1_Update(&digest->sha1, data, size);
}

size_t hr_digest_close(hr_digest *digest, unsigned char result[HR_DIGEST_BYTES])
{
    const size_t size = digest->is_sha256 ? CC_SHA256_DIGEST_LENGTH : CC_SHA1_DIGEST_LENGTH;
    if (digest->is_sha256)
        CC_SHA256_Final(result, &digest->sha256);
    else
        CC_SHA1_Final(result, &digest->sha1);
    free(digest);
    return size;
}

#else

#include <openssl/evp.h>

#include "base/numbers.h"
#include "dynamic.h"

struct hr_digest {
    HR_DYNAMIC_MEMBER(EVP_MD_CTX_new);
    HR_DYNAMIC_MEMBER(EVP_MD_CTX_free);
    HR_DYNAMIC_MEMBER(EVP_DigestInit);
    HR_DYNAMIC_MEMBER(EVP_DigestUpdate);
    HR_DYNAMIC_MEMBER(EVP_DigestFinal);
    HR_DYNAMIC_MEMBER(EVP_sha1);
    HR_DYNAMIC_MEMBER(EVP_sha256);
    EVP_MD_CTX *context;
    bool is_sound;
};

static hr_status load_crypto(hr_digest *api, hr_error *error)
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

hr_status hr_digest_open(bool is_sha256, hr_digest **digest, hr_error *error)
{
    hr_digest api = {0};
    HR_TRY(load_crypto(&api, error));
    api.context = api.EVP_MD_CTX_new();
    *digest = api.context ? malloc(sizeof api) : NULL;
    if (!*digest) {
        api.EVP_MD_CTX_free(api.context);
        return hr_fail_memory(error);
    }
    api.is_sound = api.EVP_DigestInit(api.context, is_sha256 ? api.EVP_sha256() : api.EVP_sha1());
    **digest = api;
    return HR_OK;
}

void hr_digest_add(hr_digest *digest, const void *data, uint32_t size)
{
    digest->is_sound = digest->is_sound && digest->EVP_DigestUpdate(digest->context, data, size);
}

size_t hr_digest_close(hr_digest *digest, unsigned char result[HR_DIGEST_BYTES])
{
    unsigned size = 0;
    const bool is_sound = digest->is_sound && digest->EVP_DigestFinal(digest->context, result, &size);
    digest->EVP_MD_CTX_free(digest->context);
    free(digest);
    return is_sound ? size : 0;
}

#endif

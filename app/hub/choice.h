/* Which files of a repository make up a model. */
#ifndef HR_APP_HUB_CHOICE_H
#define HR_APP_HUB_CHOICE_H

#include "hub.h"
#include "listing.h"

/* A zeroed struct is empty. Free `needed`, on failure too. */
typedef struct hr_hub_choice {
    hr_hub_listing needed;
    const char *entry; /* the GGUF file or the adapter to open, or NULL to open the folder */
    uint64_t weight_bytes;
    bool guessed; /* the weights have unusual names, which do not say how many there should be */
} hr_hub_choice;

/* `tag` may be NULL. */
hr_status hr_hub_choose(const hr_hub_listing *listing, const char *tag, hr_hub_need need, hr_hub_choice *choice,
                        hr_error *error);

/* The tag that chooses `file`, in `arena`: "Q4_K_M" if that is enough, else its path. NULL if `file` is not a GGUF
 * model or its first shard. */
const char *hr_hub_tag_of(hr_arena *arena, const hr_hub_listing *listing, const hr_hub_file *file);

#endif

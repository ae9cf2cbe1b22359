/* Libraries that are loaded on first use. libcurl brings some thirty others, which would slow every start. */
#ifndef HR_APP_HUB_DYNAMIC_H
#define HR_APP_HUB_DYNAMIC_H

#include "base/error.h"

typedef struct hr_dynamic_symbol {
    const char *name;
    void *slot; /* the address of a function pointer */
} hr_dynamic_symbol;

/* A struct member with the name and type of a library's function, and the symbol that fills it. */
#define HR_DYNAMIC_MEMBER(function) __typeof__ (&(function))(function)
#define HR_DYNAMIC_SYMBOL(table, function) ((hr_dynamic_symbol){#function, &(table)->function})

/* Loads the first of `files`, which ends in NULL, that the system has. It stays loaded, since TLS libraries register
 * exit handlers. Errors name `package`. */
hr_status hr_dynamic_load(const char *const *files, const char *package, const hr_dynamic_symbol *symbols, size_t count,
                          hr_error *error);

#endif

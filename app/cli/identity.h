/* What a server calls its model, and the fingerprint of its replies. */
#ifndef HR_APP_CLI_IDENTITY_H
#define HR_APP_CLI_IDENTITY_H

#include "cli/model.h"

/* Both are in the arguments' arena, or NULL if memory ran out. */

/* --alias, a hub name as it was given, or the name of the file or folder. Clients see it, so it is never a path. */
const char *hr_cli_model_name(const hr_cli_arguments *arguments, const hr_cli_model *model);
/* It changes with all that can change a reply's bits: the build, the model's files, the device and the options. */
const char *hr_cli_fingerprint(const hr_cli_arguments *arguments, const hr_cli_model *model);

#endif

/* Rendering a template in a test. In a request, each ' stands for a ", which spares the escapes. */
#ifndef HR_TESTS_TEXT_RENDERING_H
#define HR_TESTS_TEXT_RENDERING_H

#include "support/testing.h"
#include "text/chat.h"

hr_status render_request(const hr_template *chat, const char *request, hr_rendered *out, hr_error *error);
/* Saves `source` in `folder`, then loads and renders it. */
hr_status render_source(const char *folder, const char *source, const char *request, hr_rendered *out, hr_error *error);
void free_rendered(hr_rendered *out);

#endif

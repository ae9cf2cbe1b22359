/* The chat page: its rows of the route table, and what a browser may let it do. */
#ifndef HR_APP_SERVER_PAGE_PAGE_H
#define HR_APP_SERVER_PAGE_PAGE_H

#include "server/table.h"

/* With no Trusted Types policy allowed, the browser refuses to parse any string into the page as markup. With no DNS
 * prefetch, a link that a model writes reaches no name server unclicked. Under no-referrer, the page's own requests
 * could have a null Origin. */
#define HR_PAGE_HEADERS                                                                                  \
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                  \
    "require-trusted-types-for 'script'; trusted-types 'none'\r\n"                                       \
    "X-DNS-Prefetch-Control: off\r\n"                                                                    \
    "Referrer-Policy: same-origin\r\n"

/* embed.cmake writes these from files/: index.html is at "/", and each of the others at "/page/NAME". */
extern const hr_endpoint hr_page_endpoints[];
extern const size_t hr_page_endpoint_count;

#endif

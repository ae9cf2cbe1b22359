/* What to do in place of an option of llama-server or vLLM. */
#ifndef HR_APP_CLI_PEERS_H
#define HR_APP_CLI_PEERS_H

/* NULL for an option that is none of theirs. */
const char *hr_cli_peer_remedy(const char *option);

#endif

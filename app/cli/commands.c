/* The tables of every command and option. */
#include "cli/commands.h"

#include "base/pool.h"

#define FIELD(kind, field) HR_CLI_##kind, offsetof(hr_cli_arguments, field)
#define MOST_TOKENS INT32_MAX
#define MOST_BYTES 0x1p44
#define MOST_SECONDS 1e6
#define SMALL_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

static const hr_cli_option help[] = {
    {"-h, --help", NULL, FIELD(FLAG, help), "show this help"},
    {0},
};

static const hr_cli_option json[] = {
    {"--json", NULL, FIELD(FLAG, json), "print the result as JSON"},
    {0},
};

static const hr_cli_option model[] = {
    {"-m, --model, -hf", "MODEL", FIELD(NAME, model), "other ways to give the model"},
    {0},
};

static const hr_cli_option device[] = {
    {"--device", "NAME", FIELD(NAME, device), "auto (default), or one that 'headrace devices' lists"},
    {"-t, --threads", "N", FIELD(COUNT, threads), "default: about one for each core", 1, HR_MAX_THREADS},
    {0},
};

static const hr_cli_option context[] = {
    {"-c, --context, --ctx-size", "N", FIELD(COUNT, context), "most tokens in a text; default: the model's own", 0,
     MOST_TOKENS},
    {0},
};

static const hr_cli_option engine[] = {
    {"-b, --batch, --batch-size", "N", FIELD(COUNT, batch), "most tokens in a step; default 512, more on Hopper", 1,
     MOST_TOKENS},
    {"--precision", "fast|exact", FIELD(CHOICE, precision), "exact keeps activations and KV in f32; default fast"},
    {"--quantize", "TYPE", FIELD(NAME, quantize), "quantise an unquantised model as it loads, such as to q4_k_m"},
    {"--lora", "PATH[:SCALE]", FIELD(TEXTS, loras), "a LoRA adapter, from PEFT or GGUF; may be repeated"},
    {"--gpu-memory", "SIZE", FIELD(SIZE, gpu_memory), "the most to take of a GPU; default: what is free", 1024,
     MOST_BYTES},
    {"--placement", "PARTS", FIELD(NAME, placement), "the CPU's share: auto, whole for none, or experts=N,layers=N"},
    {0},
};

static const hr_cli_option kv[] = {
    {"--kv", "q8|f16|f32", FIELD(CHOICE, kv), "the KV cache's type; q8 about halves it; default f16"},
    {"-ctk, --cache-type-k", "q8_0|f16|f32", FIELD(CHOICE, key_type), "another way to give it, with the next"},
    {"-ctv, --cache-type-v", "q8_0|f16|f32", FIELD(CHOICE, value_type), "which must be the same"},
    {0},
};

static const hr_cli_option draft[] = {
    {"--draft, -md, --model-draft", "none|ngram|MODEL", FIELD(NAME, draft),
     "guess tokens ahead; default ngram on cpu and cuda"},
    {0},
};

static const hr_cli_option sampling[] = {
    {"-n, --max-tokens, --n-predict", "N", FIELD(COUNT, max_tokens), "most tokens in a reply", -1, MOST_TOKENS},
    {"--temperature, --temp", "T", FIELD(REAL, temperature), "0 always takes the likeliest token"},
    {"--top-k", "N", FIELD(COUNT, top_k), "keep the N likeliest tokens; 0 is off", 0, MOST_TOKENS},
    {"--top-p", "P", FIELD(REAL, top_p), "keep the likeliest that add up to P; 1 is off", 0, 1},
    {"--min-p", "P", FIELD(REAL, min_p), "keep those at least P times as likely as the best", 0, 1},
    {"--repeat-penalty", "X", FIELD(REAL, repeat_penalty), "weaken each token of the text so far; 1 is off"},
    {"--presence-penalty", "X", FIELD(REAL, presence_penalty), "lower each token of the reply by X", -100, 100},
    {"--frequency-penalty", "X", FIELD(REAL, frequency_penalty), "the same, for each time that it came", -100, 100},
    {"--logit-bias", "ID=X", FIELD(BIASES, biases), "add X to a logit; -inf forbids it; may be repeated"},
    {"-s, --seed", "N", FIELD(COUNT, seed), "default: one is drawn and reported", -1},
    {"--stop", "TEXT", FIELD(TEXTS, stops), "end the reply before TEXT; may be repeated"},
    {"--ignore-eos", NULL, FIELD(FLAG, ignore_end), "go on past end-of-turn tokens"},
    {0},
};

static const hr_cli_option text[] = {
    {"-p, --prompt", "TEXT", FIELD(TEXT, prompt), "the text; default: standard input"},
    {"-f, --file", "FILE", FIELD(NAME, file), "a file that holds the text; - is standard input"},
    {0},
};

static const hr_cli_option raw[] = {
    {"--raw", NULL, FIELD(FLAG, raw), "use no chat template, and parse control tokens"},
    {0},
};

static const hr_cli_option schema[] = {
    {"--schema, -j, --json-schema, -jf, --json-schema-file", "FILE", FIELD(NAME, schema),
     "hold the answer to a JSON Schema: a file, or the JSON itself"},
    {0},
};

static const hr_cli_option system_message[] = {
    {"--system, -sys", "TEXT", FIELD(TEXT, system), "a system message"},
    {0},
};

static const hr_cli_option chat[] = {
    {"--chat-template", "FILE", FIELD(NAME, chat_template), "a Jinja file, in place of the model's template"},
    {"--think", "on|off", FIELD(CHOICE, think), "let the model think first, or have it think as little as it can"},
    {0},
};

static const hr_cli_option variables[] = {
    {"--chat-template-kwargs", "JSON", FIELD(NAME, variables), "an object of the template's variables"},
    {0},
};

static const hr_cli_option serving[] = {
    {"--host", "HOST", FIELD(NAME, host), "default localhost; 0.0.0.0 or :: is every address"},
    {"--port", "PORT", FIELD(COUNT, port), "default 8080; 0 takes a free one", 0, UINT16_MAX},
    {"-a, --alias", "NAME", FIELD(NAME, alias), "the model's id; default: its own name"},
    {"--api-key", "KEY", FIELD(NAME, api_key), "what clients must send; default: HEADRACE_API_KEY"},
    {"--allow-origin", "ORIGIN", FIELD(TEXTS, origins), "a site whose pages may call it; may be repeated"},
    {"--allow-host", "NAME", FIELD(TEXTS, hosts), "a name by which it is reached; may be repeated"},
    {0},
};

static const hr_cli_option limits[] = {
    {"-np, --parallel", "N", FIELD(COUNT, parallel), "replies in progress; default 64", -1, 4096},
    {"--queue", "N", FIELD(COUNT, queue), "requests that wait beyond those; default 512", 0, 1000000},
    {"--kv-memory", "SIZE", FIELD(SIZE, kv_memory), "the KV cache; default: what the device has left", 1024,
     MOST_BYTES},
    {"-cram, --cache-ram", "SIZE", FIELD(SIZE, cache_memory), "its part kept for reuse; default half, up to 4G", 0,
     MOST_BYTES},
    {"--max-body", "SIZE", FIELD(SIZE, max_body), "a request's body; default 32M", 1024, 1 << 30},
    {"--max-unsent", "SIZE", FIELD(SIZE, max_unsent), "all replies that wait for their readers; default 1G", 1024,
     MOST_BYTES},
    {"--max-connections", "N", FIELD(COUNT, max_connections), "default 1024", 1, 1000000},
    {"-to, --timeout", "SECONDS", FIELD(REAL, timeout), "that a client may be idle; default 120", 0.01, MOST_SECONDS},
    {"--receive-timeout", "SECONDS", FIELD(REAL, receive_timeout), "to send a whole request; default 120", 0.01,
     MOST_SECONDS},
    {0},
};

static const hr_cli_option task[] = {
    {"--task", "generate|embed|rerank", FIELD(CHOICE, task), "default: it generates if it can"},
    {"--embeddings, --embedding", NULL, FIELD(FLAG, embeds), "the same as --task embed"},
    {"--reranking, --rerank", NULL, FIELD(FLAG, reranks), "the same as --task rerank"},
    {0},
};

static const hr_cli_option query[] = {
    {"-q, --query", "TEXT", FIELD(TEXT, query), "what the texts are scored against"},
    {0},
};

static const hr_cli_option texts[] = {
    {"-p, --prompt", "TEXT", FIELD(TEXTS, texts), "another way to give a text; may be repeated"},
    {"-f, --file", "FILE", FIELD(NAME, file), "a file with a text on each line; default: standard input"},
    {"--separator", "TEXT", FIELD(NAME, separator), "what parts the file's texts, in place of a newline"},
    {"--truncate", NULL, FIELD(FLAG, truncate), "cut a text that is too long, and do not fail"},
    {"--prompt-name", "NAME", FIELD(NAME, prompt_name), "put one of the model's prompts first, such as query"},
    {"--prefix", "TEXT", FIELD(TEXT, prefix), "put this first, in place of the model's prompt"},
    {"--raw", NULL, FIELD(FLAG, raw), "parse control tokens, such as [SEP]"},
    {"--normalize", NULL, FIELD(FLAG, normalize), "give unit vectors, or scores from 0 to 1, for any model"},
    {0},
};

static const hr_cli_option pooling[] = {
    {"--pooling", "mean|cls|last", FIELD(CHOICE, pooling), "default: the one that the model declares"},
    {0},
};

static const hr_cli_option plain[] = {
    {"--plain", NULL, FIELD(FLAG, plain), "add and parse no special token"},
    {0},
};

static const hr_cli_option adapter[] = {
    {"--adapter", NULL, FIELD(FLAG, adapter), "take the name as --lora does"},
    {0},
};

static const hr_cli_option request[] = {
    {"--request", "FILE", FIELD(NAME, request), "a chat-completions body; - is standard input"},
    {0},
};

static const hr_cli_option bench[] = {
    {"-p, --prefill", "N", FIELD(COUNT, prefill), "tokens to read; 0 leaves it out; default 512", 0, MOST_TOKENS},
    {"-n, --decode", "N", FIELD(COUNT, decode), "tokens to write; 0 leaves it out; default 128", 0, MOST_TOKENS},
    {"-d, --depth", "N", FIELD(COUNT, depth), "tokens that come before them, read once; default 0", 0, MOST_TOKENS},
    {"--streams", "N", FIELD(COUNT, streams), "sequences that run together; default 1", 1, 1024},
    {"-r, --repeats", "N", FIELD(COUNT, repeats), "runs to take the median of; default 3", 1, 1000},
    {"--temperature, --temp", "T", FIELD(REAL, temperature), "sample while decoding; default 0, which is greedy"},
    {"--top-k", "N", FIELD(COUNT, top_k), "as for run; default off", 0, MOST_TOKENS},
    {"--top-p", "P", FIELD(REAL, top_p), "likewise", 0, 1},
    {"--ops", NULL, FIELD(FLAG, ops), "time the operators, with no model"},
    {0},
};

static const hr_cli_option quantize[] = {
    {"--type", "TYPE", FIELD(NAME, type), "such as q4_k_m (default), q8_0 or bf16"},
    {"-t, --threads", "N", FIELD(COUNT, threads), "default: about one for each core", 1, HR_MAX_THREADS},
    {0},
};

static const hr_cli_option eval[] = {
    {"--against", "MODEL", FIELD(NAME, against), "a model to compare with, which runs as it is stored"},
    {"-c, --context, --ctx-size", "N", FIELD(COUNT, context), "tokens in a window; default 512", 0, MOST_TOKENS},
    {0},
};

#define SAMPLING_TITLE "Sampling (defaults come from the model)"

/* clang-format off */
const hr_cli_command hr_cli_commands[] = {
    {"run", hr_cli_run, {"MODEL"}, "[-p TEXT | -f FILE] [options]",
     "Stream a model's reply to one prompt",
     SMALL_MODEL " -p 'Why is the sky blue?'",
     {{"Prompt", text}, {NULL, raw}, {NULL, system_message}, {NULL, chat}, {SAMPLING_TITLE, sampling},
      {"Model", model}, {NULL, device}, {NULL, context}, {NULL, engine}, {NULL, kv}, {NULL, draft},
      {"Output", json}, {NULL, schema}, {NULL, help}}},

    {"chat", hr_cli_chat, {"MODEL"}, "[options]",
     "Hold a conversation in the terminal",
     SMALL_MODEL " --system 'Answer briefly.'",
     {{"Options", system_message}, {NULL, chat}, {NULL, help}, {SAMPLING_TITLE, sampling},
      {"Model", model}, {NULL, device}, {NULL, context}, {NULL, engine}, {NULL, kv}, {NULL, draft}}},

    {"serve", hr_cli_serve, {"MODEL"}, "[--host HOST] [--port PORT] [options]",
     "Serve a model to OpenAI's and Anthropic's clients, and a browser",
     SMALL_MODEL " --port 8080",
     {{"Server", serving}, {NULL, help}, {"Limits", limits}, {"Defaults of requests", chat}, {NULL, variables},
      {NULL, sampling}, {"Model", model}, {NULL, task}, {NULL, pooling}, {NULL, device}, {NULL, context},
      {NULL, engine}, {NULL, kv}, {NULL, draft}}},

    {"embed", hr_cli_embed, {"MODEL"}, "[TEXT... | -f FILE] [options]",
     "Print a vector for each of many texts",
     "sentence-transformers/all-MiniLM-L6-v2 'A mill by a river' 'A water wheel' --json",
     {{"Texts", texts}, {"Model", model}, {NULL, pooling}, {NULL, device}, {NULL, context}, {NULL, engine}, {NULL, kv},
      {"Output", json}, {NULL, help}}, .takes_texts = true},

    {"rerank", hr_cli_rerank, {"MODEL"}, "-q QUERY [TEXT... | -f FILE] [options]",
     "Order texts by how well they answer a query",
     "cross-encoder/ms-marco-MiniLM-L6-v2 -q 'What turns a mill?' -f passages.txt",
     {{"Texts", query}, {NULL, texts}, {"Model", model}, {NULL, device}, {NULL, context}, {NULL, engine}, {NULL, kv},
      {"Output", json}, {NULL, help}}, .takes_texts = true},

    {"tokenize", hr_cli_tokenize, {"MODEL"}, "[-p TEXT | -f FILE] [options]",
     "Print the token ids of a text",
     "model.gguf -p 'Hello, world' --json",
     {{"Options", text}, {NULL, plain}, {NULL, model}, {NULL, json}, {NULL, help}}},

    {"template", hr_cli_template, {"MODEL|FILE.jinja"}, "--request FILE [options]",
     "Print the exact prompt for a chat request",
     "model.gguf --request request.json",
     {{"Options", request}, {NULL, chat}, {NULL, model}, {NULL, json}, {NULL, help}}},

    {"bench", hr_cli_bench, {"MODEL"}, "[options]\n       headrace bench --ops [options]",
     "Time a model or the operators, beside a plain read of memory",
     "model.gguf -p 512 -n 128",
     {{"Options", bench}, {NULL, json}, {NULL, help},
      {"Model", model}, {NULL, device}, {NULL, context}, {NULL, engine}, {NULL, kv}}},

    {"check", hr_cli_check, {NULL}, "[options]",
     "Check every kernel of a device against the reference",
     "--device cpu",
     {{"Options", device}, {NULL, json}, {NULL, help}}},

    {"quantize", hr_cli_quantize, {"SOURCE", "OUT.gguf"}, "[options]",
     "Convert a model to GGUF and quantise it",
     SMALL_MODEL " smol.gguf --type q8_0",
     {{"Options", quantize}, {NULL, help}}},

    {"eval", hr_cli_eval, {"MODEL"}, "[-p TEXT | -f FILE] [--against MODEL] [options]",
     "Measure perplexity, and how far a model strays from another",
     "model-q4_k_m.gguf -f book.txt --against model-bf16.gguf",
     {{"Options", text}, {NULL, eval}, {NULL, json}, {NULL, help}, {"Model", model}, {NULL, device}, {NULL, engine},
      {NULL, kv}}},

    {"info", hr_cli_info, {"MODEL"}, "[options]",
     "Describe a model without loading its weights",
     "model.gguf",
     {{"Options", model}, {NULL, json}, {NULL, help},
      {"How it would run", device}, {NULL, context}, {NULL, engine}, {NULL, kv}}},

    {"devices", hr_cli_devices, {NULL}, "[options]",
     "List the devices that can run a model",
     NULL,
     {{"Options", json}, {NULL, help}}},

    {"pull", hr_cli_pull, {"NAME"}, "[options]",
     "Download or update a model from the hub, and print its path",
     SMALL_MODEL,
     {{"Options", help}}},

    {"path", hr_cli_path, {"MODEL"}, "[options]",
     "Print a model's path, and download it only if it is missing",
     SMALL_MODEL,
     {{"Options", model}, {NULL, adapter}, {NULL, help}}},

    {"list", hr_cli_list, {NULL}, "[options]",
     "List the models that have been downloaded",
     NULL,
     {{"Options", json}, {NULL, help}}},

    {0},
};
/* clang-format on */

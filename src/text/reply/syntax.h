/* How each family writes a reply: a framing, which sets reasoning apart from the answer, and a syntax for calls. */
#ifndef HR_TEXT_REPLY_SYNTAX_H
#define HR_TEXT_REPLY_SYNTAX_H

#include "text/reply/pattern.h"
#include "text/tokenizer.h"

/* Where in a reply a byte is. These are bits, so that a row can name several. */
typedef enum hr_place {
    HR_IN_OPENING = 1 << 0, /* nothing but white space has come, and reasoning may start */
    HR_IN_ANSWER = 1 << 1,
    HR_IN_REASONING = 1 << 2,
    HR_IN_TITLE = 1 << 3,     /* Gemma 4: the first line of a channel */
    HR_IN_ROLE = 1 << 4,      /* harmony: after <|start|>, */
    HR_IN_RECIPIENT = 1 << 5, /* after the role, */
    HR_IN_CHANNEL = 1 << 6,   /* after <|channel|>, */
    HR_IN_ANALYSIS = 1 << 7,  /* in the rest of the header of reasoning, */
    HR_IN_HEADER = 1 << 8,    /* and in the rest of any other */
    HR_IN_HEAD = 1 << 9,      /* a call, up to its arguments */
    HR_IN_ARGUMENTS = 1 << 10,
    HR_IN_TAIL = 1 << 11,
    HR_AFTER_CALL = 1 << 12,

    HR_IN_TEXT = HR_IN_OPENING | HR_IN_ANSWER | HR_IN_REASONING,
} hr_place;

/* A marker that leads from some places to another. */
typedef struct hr_move {
    const char *pattern;
    unsigned from;
    hr_place to;
    bool needs_form; /* a reply with no form passes over it */
} hr_move;

enum { HR_MAX_MOVES = 8, HR_ROW_MARKERS = 5 };

typedef struct hr_framing {
    const char *markers[HR_ROW_MARKERS]; /* a template that spells the first has this framing */
    hr_move moves[HR_MAX_MOVES];         /* the first that matches is made */
    /* What a bound reply writes round its reasoning, and before its answer. */
    const char *open, *close, *answer;
    bool drops_newlines; /* templates write their own round these markers */
} hr_framing;

typedef enum hr_notation {
    HR_NOTATION_JSON,
    HR_NOTATION_GEMMA, /* JSON with bare, sorted keys, and a marker on both sides of a string that has no escapes */
    HR_NOTATION_TAGS,  /* <parameter=key>value</parameter>, where only the schema tells a string from JSON */
} hr_notation;

/* Calls are written `head arguments tail`, then `next arguments tail` for each further one, then `last`. The heads take
 * in the brace that opens the arguments, if the notation has one. */
typedef struct hr_syntax {
    const char *telltale;                /* is in the probe's rendering; by default, the head */
    const char *markers[HR_ROW_MARKERS]; /* the first is what tool_choice "none" forbids */
    const char *trigger;                 /* the start of a head, after which the call must be finished */
    const char *first_trigger;           /* likewise, but only where the answer has no text yet */
    const char *bare_head;               /* a head with no marker, which is its own trigger outside reasoning */
    const char *false_start;             /* starts as the trigger does, but is no call */
    const char *lead;                    /* goes before the head of a call that is owed, to reach a place in `from` */
    const char *head, *tail, *last;
    const char *next; /* NULL if a reply holds one call at most */
    const char *quote;
    hr_notation notation;
    unsigned from; /* the places where the triggers count */
    bool drops_newlines;
    bool has_ids;         /* the template takes only ids of HR_ID_LENGTH characters */
    bool has_one_call;    /* the template takes no more in a message */
    bool has_one_text;    /* the template takes reasoning or content before a call, but not both */
    bool has_text_last;   /* the template puts a call's content after its result, and there closes the turn */
    bool lists_in_system; /* the template takes the tools as a field of the system message, and writes no calls */
} hr_syntax;

#define HR_PROBE_TOOL "probe_tool"
#define HR_PROBE_LISTING "PROBE_LISTING"

/* For a template that has no syntax of its own, or none that we know. */
const hr_syntax *hr_generic_syntax(void);
/* The syntax of a rendering that calls HR_PROBE_TOOL, or NULL. */
const hr_syntax *hr_find_syntax(const char *rendering);
/* The framing that the tokenizer's conventions give, or NULL. */
const hr_framing *hr_tokenizer_framing(const hr_tokenizer *tokenizer);
const hr_framing *hr_find_framing(const hr_tokenizer *tokenizer, const char *template_source);
/* The control or added token with this spelling, or HR_NO_TOKEN. */
int32_t hr_marker_token(const hr_tokenizer *tokenizer, const char *spelling);

/* A framing and a syntax, resolved for one tokenizer. With zeros, all of a reply is the answer. */
typedef struct hr_dialect {
    hr_markers markers;
    hr_framing framing;
    hr_syntax syntax;
} hr_dialect;

/* Either row may be NULL. */
hr_status hr_dialect_init(hr_dialect *dialect, const hr_tokenizer *tokenizer, const hr_framing *framing,
                          const hr_syntax *syntax, hr_arena *arena, hr_error *error);

#endif

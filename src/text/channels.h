/* Telling the reasoning in a reply from its answer, for the models that mark them with control tokens.
 *
 *   harmony  <|start|>assistant<|channel|>analysis<|message|>reasoning<|end|>
 *            <|start|>assistant<|channel|>final<|message|>answer
 *   Gemma 4  <|channel>thought\nreasoning<channel|>answer
 *
 * For any other model, all of a reply is the answer. */
#ifndef HR_TEXT_CHANNELS_H
#define HR_TEXT_CHANNELS_H

#include "text/tokenizer.h"

typedef enum hr_reply_part {
    HR_CHANNEL_ANSWER,
    HR_CHANNEL_REASONING,
    HR_CHANNEL_FRAME, /* markers, roles and names of channels, which lie between any two other parts */
} hr_reply_part;

/* A zeroed struct is at the start of a text. */
typedef struct hr_channels {
    enum { HR_IN_ANSWER, HR_IN_REASONING, HR_IN_ROLE, HR_IN_NAME, HR_IN_FIRST_LINE } place;
    size_t matched; /* bytes of the role or the name that are as expected */
    bool differs;   /* the name is not that of the channel for reasoning */
} hr_channels;

/* Takes the next token of a text, and says which part it is in. Give it the prompt too, which may open a channel. */
hr_reply_part hr_channels_read(hr_channels *channels, const hr_tokenizer *tokenizer, int32_t token);

#endif

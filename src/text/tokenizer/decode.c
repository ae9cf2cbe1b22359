/* Tokens to text, one at a time. A spelling becomes bytes, and bytes are held back until they make a character. */
#include "base/utf8.h"
#include "text/tokenizer/pipeline.h"

enum { REPLACEMENT_CHARACTER = 0xfffd };

typedef struct sink {
    hr_decoder *decoder;
    bool drop_space; /* if the next byte is one */
    hr_bytes *out;
} sink;

static void put_byte(sink *to, char byte)
{
    const bool dropped = to->drop_space && byte == ' ';
    to->drop_space = false;
    if (dropped)
        return;
    hr_decoder *decoder = to->decoder;
    if (decoder->gives_bytes) {
        hr_bytes_append_byte(to->out, byte);
        return;
    }
    decoder->pending[decoder->pending_length++] = byte;
    while (decoder->pending_length > 0) {
        int32_t code = 0;
        const size_t used = hr_utf8_decode(decoder->pending, decoder->pending_length, &code);
        if (code == HR_UTF8_INCOMPLETE)
            return;
        hr_utf8_append(to->out, code == HR_UTF8_INVALID ? REPLACEMENT_CHARACTER : code);
        decoder->pending_length -= used;
        memmove(decoder->pending, decoder->pending + used, decoder->pending_length);
    }
}

/* How many characters `spelling` has, or 0 if one is outside the byte-level alphabet. */
static size_t count_printables(hr_span spelling)
{
    size_t count = 0;
    for (size_t at = 0; at < spelling.length; count++) {
        int32_t code = 0;
        at += hr_utf8_decode(spelling.text + at, spelling.length - at, &code);
        if (hr_printable_to_byte(code) < 0)
            return 0;
    }
    return count;
}

static void put_printables(sink *to, hr_span spelling)
{
    for (size_t at = 0; at < spelling.length;) {
        int32_t code = 0;
        at += hr_utf8_decode(spelling.text + at, spelling.length - at, &code);
        put_byte(to, (char)hr_printable_to_byte(code));
    }
}

static void put_marked(sink *to, hr_span spelling, hr_span mark, bool drop_marks)
{
    for (size_t at = 0; at < spelling.length;) {
        if (mark.length > 0 && hr_span_starts(hr_span_part(spelling, at, spelling.length), mark)) {
            if (!drop_marks)
                put_byte(to, ' ');
            at += mark.length;
        } else {
            put_byte(to, spelling.text[at++]);
        }
    }
}

void hr_decoder_push(hr_decoder *decoder, const hr_tokenizer *tokenizer, int32_t token, hr_bytes *out)
{
    if (!hr_vocabulary_has(&tokenizer->vocabulary, token))
        return;
    const hr_token_kind kind = tokenizer->vocabulary.tokens[token].kind;
    if (kind == HR_TOKEN_UNUSED || (hr_kind_is_control(kind) && !decoder->show_control))
        return;
    const hr_decoding *rules = &tokenizer->decoding;
    hr_span spelling = hr_vocabulary_spelling(&tokenizer->vocabulary, token);
    const bool first = decoder->at_start;
    decoder->at_start = false;
    sink to = {decoder, first && rules->opening == HR_OPENING_DROP_SPACE, out};
    if (!first &&
        (rules->word_pieces ? hr_wordpiece_decode(hr_span_of(rules->continuation), rules->cleans_up, &spelling)
                            : rules->spaced))
        put_byte(&to, ' ');

    const int byte = rules->byte_tokens ? hr_bpe_spelled_byte(spelling) : -1;
    const size_t printables = rules->byte_level ? count_printables(spelling) : 0;
    /* An added token is spelled as plain text, unless it is also one of the alphabet's own. */
    if (byte >= 0)
        put_byte(&to, (char)byte);
    else if (printables == 1 || (printables > 0 && kind == HR_TOKEN_NORMAL))
        put_printables(&to, spelling);
    else
        put_marked(&to, spelling, hr_span_of(rules->space_mark), first && rules->opening == HR_OPENING_DROP_MARKS);
}

void hr_decoder_finish(hr_decoder *decoder, hr_bytes *out)
{
    if (decoder->pending_length > 0)
        hr_utf8_append(out, REPLACEMENT_CHARACTER);
    decoder->pending_length = 0;
}

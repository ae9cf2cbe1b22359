/* Each byte of a prompt knows whether it came from the request, whatever the template did to it. */
#include <pthread.h>
#include <string.h>

#include "text/rendering.h"

/* The prompt, with each run of literal bytes between « and ». */
static void check(const char *folder, const char *source, const char *request, const char *wanted)
{
    hr_error error;
    hr_rendered out = {0};
    hr_bytes shown = {0};
    assert_ok(render_source(folder, source, request, &out, &error));
    assert_int_equal(out.literal.length, out.text.length);
    for (size_t i = 0; i <= out.text.length; i++) {
        const bool before = i > 0 && out.literal.data[i - 1], here = i < out.text.length && out.literal.data[i];
        hr_bytes_append_text(&shown, before == here ? "" : here ? "«" : "»");
        hr_bytes_append(&shown, out.text.data + i, i < out.text.length);
    }
    assert_string_equal(shown.data, wanted);
    hr_bytes_free(&shown);
    free_rendered(&out);
}

static void test_origin_survives_every_operation(void **state)
{
    static const char *const cases[][2] = {
        {"{{ s }}", "<« aé,b »>"},
        {"{{ c ~ 1 ~ c[1] }}", "« aé,b »1«a»"},
        {"{{ s[2:] }}|{{ s[::-2] }}|{{ s[0] }}{{ s[3] }}", "«aé,b »>|>«bé »|<«é»"},
        {"{{ s.strip('<>')|trim }}", "«aé,b»"},
        {"{{ s|replace(',', '+') }}{{ 'x-y'.replace('-', c[1]) }}", "<« aé»+«b »>x«a»y"},
        {"{{ s.split(',')|join('/') }}", "<« aé»/«b »>"},
        {"{{ c[1].join(s.split()) }}", "<«aaé,ba»>"},
        {"{{ s.partition(',')[1] }}{{ s.splitlines()[0][:2] }}", "«,»<« »"},
        {"{{ s|upper }}{{ ('x' + s)|title }}{{ s.swapcase()|lower }}", "<« AÉ,B »>X<« Aé,b »><« aé,b »>"},
        {"{{ s|tojson(true) }}", "\"<« a\\u00e9,b »>\""},
        {"{{ [s] }}{{ s|e }}", "['<« aé,b »>']&lt;« aé,b »&gt;"},
        {"{{ '%s|%9s' % (c, s) }}", "« aé,b »| <« aé,b »>"},
        {"{{ '{}|{:.3}'.format(c, s) }}{{ (c + '{}').format(1) }}", "« aé,b »|<« a aé,b »1"},
        {"{{ s[:3] * 2 }}{{ c[1]|center(3) }}{{ s|indent(1, true) }}", "<« a»<« a» «a»  <« aé,b »>"},
        {"{{ s|list|reverse|join }}{{ s|first }}{{ s|max }}", ">« b,éa »<<«é»"},
        {"{% set t %}[{{ s }}]{% endset %}{{ t[1:] }}", "<« aé,b »>]"},
        {"{% macro m(x) %}({{ x }}){% endmacro %}{% filter upper %}{{ m(c) }}{% endfilter %}", "(« AÉ,B »)"},
        {"{% set n = namespace(s='') %}{% for x in c|trim %}{% set n.s = x + n.s + '.' %}{% endfor %}{{ n.s }}",
         "«b,éa»...."},
        {"{{ strftime_now('%%' + c[1]) }}", "%«a»"},
        {"{% for k, v in tools[0].items() %}<{{ k }}={{ v }}>{% endfor %}", "<«k»=«[7, 'v']»>"},
        {"<{{ tools|tojson }}>{{ documents[0] }}", "<«[{\"k\": [7, \"v\"]}]»>«{'t': 'd'}»"},
        {"<|{{ tools[0].k[0] + 1 }}|>{{ '%02d' % tools[0].k[0] }}", "<|«8»|>0«7»"},
    };
    static const char request[] =
        "{'messages': [{'role': 'user', 'content': ' aé,b '}], 'tools': [{'k': [7, 'v']}], 'documents': [{'t': 'd'}]}";
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        hr_bytes source = {0};
        hr_bytes_printf(&source, "{%% set c = messages[0].content %%}{%% set s = '<' + c + '>' %%}%s", cases[i][0]);
        check(*state, source.data, request, cases[i][1]);
        hr_bytes_free(&source);
    }
}

static void test_only_standard_roles_can_spell_a_control_token(void **state)
{
    check(*state, "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}",
          "{'messages': [{'role': 'system', 'content': 'user'}, {'role': 'assistant', 'content': ''},"
          "{'role': 'end', 'content': ''}, {'role': 'user|><|system', 'content': ''}]}",
          "<|system|>«user»<|assistant|><|«end»|><|«user|><|system»|>");
}

static void test_only_special_token_variables_are_the_templates_own(void **state)
{
    check(*state, "{{ bos_token }}{{ persona }}{{ eos_token }}{{ extra.bos_token }}",
          "{'messages': [{'role': 'user', 'content': ''}], 'chat_template_kwargs':"
          "{'bos_token': '<s>', 'eos_token': '</s>', 'persona': '<s>', 'extra': {'bos_token': '<s>'}}}",
          "<s>«<s>»</s>«<s>»");
}

static void test_parts_arguments_and_reasoning_are_literal(void **state)
{
    check(*state,
          "{% set m = messages[0] %}<{{ m.content + '' }}><{{ m.thinking }}><{{ "
          "m.tool_calls[0].function.arguments|first }}>",
          "{'messages': [{'role': 'assistant', 'reasoning': 'r', 'content': [{'type': 'text', 'text': 'a'},"
          "{'type': 'text', 'text': 'b'}], 'tool_calls': [{'function': {'name': 'f', 'arguments': '{\\'k\\': 1}'}}]}]}",
          "<«a\nb»><«r»><«k»>");
}

/* Gives its argument if every prompt was right. */
static void *render_often(void *chat)
{
    bool right = true;
    for (int i = 0; i < 500; i++) {
        hr_rendered out = {0};
        right &= render_request(chat, i % 2 ? "{'messages': [{'role': 'odd'}]}" : "{'messages': [{'role': 'even'}]}",
                                &out, NULL) == HR_OK &&
                 strcmp(out.text.data, i % 2 ? "ab.odd" : "ab.even") == 0;
        free_rendered(&out);
    }
    return right ? chat : NULL;
}

static void test_threads_share_a_template(void **state)
{
    hr_error error;
    hr_template *chat;
    const scratch_path path = scratch_write_text(*state, "t.jinja", "{{ 'a' 'b.' + messages[0].role }}");
    assert_ok(hr_template_load(NULL, path.text, &chat, &error));
    pthread_t thread;
    void *theirs;
    assert_int_equal(pthread_create(&thread, NULL, render_often, chat), 0);
    const void *ours = render_often(chat);
    assert_int_equal(pthread_join(thread, &theirs), 0);
    assert_true(ours && theirs);
    hr_template_free(chat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_origin_survives_every_operation),
        scratch_test(test_only_standard_roles_can_spell_a_control_token),
        scratch_test(test_only_special_token_variables_are_the_templates_own),
        scratch_test(test_parts_arguments_and_reasoning_are_literal),
        scratch_test(test_threads_share_a_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

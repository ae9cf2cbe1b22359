/* JSON Schema as an expression of a grammar. No text that the expression matches is invalid; some valid ones are left
 * out, as docs/structured.md lists. */
#ifndef HR_TEXT_SCHEMA_SCHEMA_H
#define HR_TEXT_SCHEMA_SCHEMA_H

#include "base/json.h"
#include "text/grammar/grammar.h"

typedef struct hr_schema hr_schema;

/* Zeros give JSON, compact or indented, with every keyword enforced or refused. */
typedef struct hr_schema_options {
    const char *name; /* starts each error, such as "tools[0].function.parameters"; or NULL */
    /* What cannot be enforced or understood is left free, properties come in any order, and a schema that nothing
     * satisfies allows anything. */
    bool lenient;
    bool no_patterns;  /* they count as keywords that cannot be enforced */
    bool only_objects; /* the whole value is an object, whatever else the schema allows */
    bool sorted_keys;  /* where properties keep an order, it is that of Jinja's dictsort */
    bool bare_keys;    /* a key needs no quotes, unless it holds a quote or one of ,:{}[]<>, or has a space at an end */
    hr_expr quote;     /* if given, this stands on both sides of a string, which then has no escapes */
    hr_expr banned;    /* if given, a regular expression that matches nowhere in a string or key, as written */
} hr_schema_options;

/* `json` is a schema, or NULL for any value. It, the name and the grammar outlive `*schema`; expressions outlive it.
 *
 * A keyword that cannot be enforced is HR_ERROR_UNSUPPORTED, a faulty or unsatisfiable schema HR_ERROR_FORMAT, and one
 * that is too large HR_ERROR_LIMIT. Parts are read as they are needed, so any call below may give these. */
hr_status hr_schema_open(hr_grammar *grammar, const hr_json *json, const hr_schema_options *options, hr_schema **schema,
                         hr_error *error);
void hr_schema_close(hr_schema *schema);

/* One value, with no white space around it. */
hr_status hr_schema_value(hr_schema *schema, hr_expr *expr, hr_error *error);
/* Opens, takes the value and closes. With NULL and `only_objects`, that is any JSON object. */
hr_status hr_schema_compile(hr_grammar *grammar, const hr_json *json, const hr_schema_options *options, hr_expr *expr,
                            hr_error *error);

/* Objects that are written as tags, such as <parameter=NAME>VALUE</parameter> */

typedef struct hr_schema_tags {
    hr_expr before_name, before_value, after_value;
} hr_schema_tags;

/* The members of an object, one after another, with nothing around or between them. A string is raw text, and any
 * other value is JSON. The reader takes a value as JSON if it is JSON of one of the property's types other than
 * string (or True, False or None for those), and otherwise as a string; no string is allowed that it would mistake. */
hr_status hr_schema_tagged(hr_schema *schema, const hr_schema_tags *tags, hr_expr *expr, hr_error *error);

enum {
    HR_SCHEMA_NULL = 1,
    HR_SCHEMA_BOOLEAN = 2,
    HR_SCHEMA_NUMBER = 4, /* integers too */
    HR_SCHEMA_STRING = 8,
    HR_SCHEMA_ARRAY = 16,
    HR_SCHEMA_OBJECT = 32,
    HR_SCHEMA_ANY = 63,
};

typedef struct hr_schema_property {
    const char *name; /* points into the schema's JSON */
    size_t length;
    unsigned types; /* those that its value may have */
    bool required;
} hr_schema_property;

typedef struct hr_schema_properties {
    const hr_schema_property *items; /* in the order declared; they live as long as the schema */
    size_t count;
    unsigned other_types; /* of a property that is not listed; 0 if there can be none */
} hr_schema_properties;

/* What the objects that the schema allows can hold, over all its alternatives. */
hr_status hr_schema_list_properties(hr_schema *schema, hr_schema_properties *properties, hr_error *error);

#endif

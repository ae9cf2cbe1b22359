/* The reference's gated DeltaNet. A state is its last taps - 1 rows of input, oldest first, and then each head's S. */
#include "backends/reference/running.h"

static double silu(double x)
{
    return x * hr_reference_sigmoid(x);
}

/* Writes the token's queries, keys and values to `mixed`, and moves the history on. */
static void convolve(const program *p, const hr_delta_op *op, const float *in, float *history, float *mixed)
{
    const hr_state *state = &p->plan->states[op->state];
    const size_t columns = hr_state_columns(state), past = state->taps - 1;
    for (size_t c = 0; c < columns; c++) {
        double sum = 0;
        for (size_t tap = 0; tap <= past; tap++) {
            const float value = tap < past ? history[tap * columns + c] : in[c];
            sum += value * vector_at(p, op->filter, c * state->taps + tap);
            if (tap > 0)
                history[(tap - 1) * columns + c] = value;
        }
        mixed[c] = (float)silu(sum);
    }
    for (float *head = mixed; head < mixed + 2 * state->key_heads * state->key_size; head += state->key_size) {
        const double length = sqrt(hr_reference_dot(head, head, state->key_size) + 1e-6);
        for (size_t i = 0; i < state->key_size; i++)
            head[i] = (float)(head[i] / length);
    }
}

static void advance_head(const program *p, const hr_delta_op *op, size_t token, size_t head, const float *mixed,
                         float *s)
{
    const hr_state *state = &p->plan->states[op->state];
    const size_t keys = state->key_size, values = state->value_size;
    const size_t key_head = state->tiled ? head % state->key_heads : head / (state->value_heads / state->key_heads);
    const float *q = mixed + key_head * keys;
    const float *k = q + state->key_heads * keys;
    const float *v = mixed + 2 * state->key_heads * keys + head * values;
    const double alpha = slot_row(p, op->alpha, token)[head] + vector_at(p, op->alpha_bias, head);
    const double decay = exp(vector_at(p, op->rate, head) * (alpha > 40 ? alpha : log1p(exp(alpha))));
    const double beta = hr_reference_sigmoid(slot_row(p, op->beta, token)[head]);
    float *out = slot_row(p, op->out, token) + head * values;
    for (size_t j = 0; j < values; j++) {
        double recalled = 0, read = 0;
        for (size_t i = 0; i < keys; i++)
            recalled += k[i] * decay * s[i * values + j];
        for (size_t i = 0; i < keys; i++) {
            const double updated = decay * s[i * values + j] + k[i] * beta * (v[j] - recalled);
            s[i * values + j] = (float)updated;
            read += q[i] * updated;
        }
        out[j] = (float)(read / sqrt((double)keys));
    }
    const double scale = hr_reference_rms_scale(out, values, 0, op->epsilon);
    const float *gate = slot_row(p, op->gate, token) + head * values;
    for (size_t j = 0; j < values; j++)
        out[j] = (float)(out[j] * scale * vector_at(p, op->norm, j) * silu(gate[j]));
}

static float *state_in(const program *p, int32_t state, int32_t page)
{
    return (float *)(void *)p->groups[HR_STATE_GROUP].pages[page] + p->state_starts[state];
}

void hr_reference_delta(program *p, const hr_delta_op *op, const hr_step *step)
{
    const hr_state *state = &p->plan->states[op->state];
    size_t token = 0;
    for (const hr_run *run = step->runs; run < step->runs + step->run_count; run++) {
        float *history = state_in(p, op->state, run->state_to);
        float *matrices = history + (state->taps - 1) * hr_state_columns(state);
        if (run->position == 0)
            memset(history, 0, hr_state_floats(state) * sizeof *history);
        else
            memmove(history, state_in(p, op->state, run->state_from), hr_state_floats(state) * sizeof *history);
        for (size_t i = 0; i < run->count; i++, token++) {
            convolve(p, op, slot_row(p, op->in, token), history, p->row);
            for (size_t head = 0; head < state->value_heads; head++)
                advance_head(p, op, token, head, p->row, matrices + head * state->key_size * state->value_size);
        }
    }
}

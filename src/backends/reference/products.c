/* The reference's matmuls and experts. A row of a matrix is decoded once for all the tokens of a step. */
#include "backends/reference/running.h"

static double activate(hr_activation activation, double x)
{
    switch (activation) {
    case HR_SILU:
        return x * hr_reference_sigmoid(x);
    case HR_GELU_TANH:
        return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case HR_GELU_ERF:
        return 0.5 * x * erfc(-x / sqrt(2));
    case HR_SIGMOID:
        return hr_reference_sigmoid(x);
    case HR_TANH:
        return tanh(x);
    case HR_CLAMPED_SWIGLU:
        x = x > HR_SWIGLU_LIMIT ? HR_SWIGLU_LIMIT : x;
        return x * hr_reference_sigmoid(HR_SWIGLU_ALPHA * x);
    case HR_IDENTITY:
        break;
    }
    return x;
}

static float gated(hr_activation activation, double gate, double up)
{
    if (activation == HR_CLAMPED_SWIGLU)
        up = (fabs(up) > HR_SWIGLU_LIMIT ? copysign(HR_SWIGLU_LIMIT, up) : up) + 1;
    return (float)(activate(activation, gate) * up);
}

static double operand_at(const program *p, hr_operand operand, size_t token, size_t index)
{
    return slot_row(p, operand.slot, token)[p->plan->slot_widths[operand.slot] == 1 ? 0 : operand.column + index];
}

/* One value of a projection, whose row is in `p->row`. */
static double projected(const program *p, hr_projection projection, hr_slot in, size_t token, size_t row)
{
    return hr_reference_dot(p->row, slot_row(p, in, token), p->plan->slot_widths[in]) +
           vector_at(p, projection.bias, row) +
           (projection.addend.given ? operand_at(p, projection.addend, token, row) : 0);
}

void hr_reference_project(program *p, hr_projection projection, hr_slot in, float *out)
{
    const hr_matrix *matrix = &p->plan->matrices[projection.weight];
    for (size_t row = 0; row < matrix->rows; row++) {
        hr_matrix_decode_row(matrix, row, p->row);
        for (size_t t = 0; t < p->rows; t++)
            out[t * matrix->rows + row] = (float)projected(p, projection, in, t, row);
    }
}

void hr_reference_matmul(program *p, const hr_matmul_op *op)
{
    const hr_matrix *matrix = &p->plan->matrices[op->projection.weight];
    for (size_t row = 0; row < matrix->rows; row++) {
        hr_matrix_decode_row(matrix, row, p->row);
        for (size_t t = 0; t < p->rows; t++) {
            const double y = activate(op->activation, projected(p, op->projection, op->in, t, row)) *
                             (op->factor.given ? operand_at(p, op->factor, t, row) : 1);
            float *target = slot_row(p, op->out, t) + row;
            *target = (float)(op->accumulate ? *target + y : y);
        }
    }
}

void hr_reference_gated_matmul(program *p, const hr_gated_matmul_op *op)
{
    float *out = p->slots[op->out];
    hr_reference_project(p, op->gate, op->in, out);
    hr_reference_project(p, op->up, op->in, p->spare);
    for (size_t i = 0; i < p->rows * p->plan->slot_widths[op->out]; i++)
        out[i] = gated(op->activation, out[i], p->spare[i]);
}

static void route(const program *p, const hr_experts_op *op, const float *scores, double *shares)
{
    const size_t count = p->plan->slot_widths[op->scores];
    double most = -INFINITY;
    for (size_t e = 0; e < count; e++)
        most = scores[e] > most || isnan(scores[e]) ? scores[e] : most;
    double total = 0;
    for (size_t e = 0; e < count; e++) {
        size_t ahead = 0;
        for (size_t other = 0; other < count && ahead < op->used; other++)
            ahead += scores[other] > scores[e] || (scores[other] == scores[e] && other < e);
        shares[e] = ahead < op->used ? exp(scores[e] - most) : -1;
        total += ahead < op->used || op->unnormalised ? exp(scores[e] - most) : 0;
    }
    for (size_t e = 0; e < count; e++)
        shares[e] = shares[e] < 0 ? -1 : shares[e] / total;
}

typedef enum expert_part { GATE, UP, DOWN } expert_part;

/* One matrix of one expert, for the tokens that chose it. */
static void run_expert(program *p, const hr_experts_op *op, size_t expert, expert_part part)
{
    const hr_expert_weights weights = part == GATE ? op->gate : part == UP ? op->up : op->down;
    const hr_matrix *matrix = &p->plan->matrices[(size_t)weights.first + expert];
    const size_t count = p->plan->slot_widths[op->scores];
    const float *in = part == DOWN ? p->spare : p->slots[op->in];
    for (size_t row = 0; row < matrix->rows; row++) {
        hr_matrix_decode_row(matrix, row, p->row);
        for (size_t t = 0; t < p->rows; t++) {
            const double share = p->shares[t * count + expert];
            if (share < 0)
                continue;
            const double y = hr_reference_dot(p->row, in + t * matrix->columns, matrix->columns) +
                             vector_at(p, weights.bias, expert * matrix->rows + row);
            const size_t at = t * matrix->rows + row;
            if (part == DOWN)
                p->sums[at] += share * (op->scales != HR_NONE ? vector_at(p, op->scales, expert) : 1) * y;
            else
                p->spare[at] = part == GATE ? (float)y : gated(op->activation, p->spare[at], y);
        }
    }
}

void hr_reference_experts(program *p, const hr_experts_op *op)
{
    const size_t count = p->plan->slot_widths[op->scores], values = p->rows * p->plan->slot_widths[op->out];
    float *out = p->slots[op->out];
    for (size_t t = 0; t < p->rows; t++)
        route(p, op, slot_row(p, op->scores, t), p->shares + t * count);
    for (size_t i = 0; i < values; i++)
        p->sums[i] = op->accumulate ? out[i] : 0;
    for (size_t expert = 0; expert < count; expert++) {
        bool chosen = false;
        for (size_t t = 0; t < p->rows; t++)
            chosen |= !(p->shares[t * count + expert] < 0);
        for (int part = GATE; chosen && part <= DOWN; part++)
            run_expert(p, op, expert, (expert_part)part);
    }
    for (size_t i = 0; i < values; i++)
        out[i] = (float)p->sums[i];
}

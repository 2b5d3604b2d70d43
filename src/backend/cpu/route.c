/* Chooses each row's experts, and weighs them. */
#include <math.h>
#include <string.h>

#include "backend/cpu/state.h"
#include "base/maths.h"

static float sigmoid(float score)
{
    return 1 / (1 + maths_exp(-score));
}

/* Leaves each choice's rank as its weight. Indices are distinct even if a rank is NaN. */
static void choose_highest(const float *ranks, size_t n, backend_choice *chosen, size_t n_chosen)
{
    for (size_t index = 0; index < n; index++) {
        size_t at = size_min(index, n_chosen);
        for (; at > 0 && ranks[index] > chosen[at - 1].weight; at--)
            if (at < n_chosen)
                chosen[at] = chosen[at - 1];
        if (at < n_chosen)
            chosen[at] = (backend_choice){(int32_t)index, ranks[index]};
    }
}

static void rule_out_weak_groups(const op_route *op, float *ranks)
{
    const backend_router *router = &op->router;
    const size_t size = op->n_experts / router->n_groups;
    float strengths[NUMERICS_MAX_CHOICES];
    backend_choice best[NUMERICS_MAX_CHOICES] = {0};
    for (size_t group = 0; group < router->n_groups; group++) {
        choose_highest(ranks + group * size, size, best, 2);
        strengths[group] = best[0].weight + best[1].weight;
    }
    choose_highest(strengths, router->n_groups, best, router->n_groups);
    for (size_t weak = router->n_chosen_groups; weak < router->n_groups; weak++)
        for (size_t i = 0; i < size; i++)
            ranks[(size_t)best[weak].index * size + i] = -INFINITY;
}

/* The kernel rounds as `sigmoid` does, but for whole vectors and with no call for each FMA. */
static void squash(const cpu_kernels *kernels, const float *scores, size_t n, float *out)
{
    const size_t whole = n / NUMERICS_LANES * NUMERICS_LANES;
    for (size_t i = 0; i < n; i++)
        out[i] = i < whole ? 1 : sigmoid(scores[i]);
    kernels->gate(out, scores, whole);
}

static void choose_experts(const cpu_kernels *kernels, const op_route *op, const float *scores,
                           backend_choice *chosen)
{
    const float *bias = cpu_address_or_null(op->bias);
    float ranks[OP_ROUTE_MAX_EXPERTS];
    if (bias && op->router.kind == ROUTER_SIGMOID_THEN_BIAS)
        squash(kernels, scores, op->n_experts, ranks);
    else
        memcpy(ranks, scores, op->n_experts * sizeof *ranks);
    for (size_t i = 0; bias && i < op->n_experts; i++)
        ranks[i] += bias[i];
    if (op->router.n_groups)
        rule_out_weak_groups(op, ranks);
    choose_highest(ranks, op->n_experts, chosen, op->n_chosen);
}

/* The sum is one chain: over the choices in order, or over the experts in order. */
static void weigh_by_softmax(const op_route *op, const float *scores, backend_choice *chosen)
{
    const bool renormalise = op->router.renormalise;
    const float max = chosen[0].weight;
    float sum = 0;
    for (size_t i = 0; i < (renormalise ? op->n_chosen : op->n_experts); i++)
        sum += maths_exp((renormalise ? chosen[i].weight : scores[i]) - max);
    for (size_t i = 0; i < op->n_chosen; i++)
        chosen[i].weight = maths_exp(chosen[i].weight - max) / sum;
}

static void weigh_by_sigmoid(const op_route *op, const float *scores, backend_choice *chosen)
{
    float sum = 0;
    for (size_t i = 0; i < op->n_chosen; i++) {
        chosen[i].weight = sigmoid(scores[chosen[i].index]);
        sum += chosen[i].weight;
    }
    for (size_t i = 0; op->router.renormalise && i < op->n_chosen; i++)
        chosen[i].weight /= sum + 1e-20f;
}

typedef struct {
    const cpu_kernels *kernels;
    const op_route *op;
} route_job;

static void route_rows(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const route_job *job = context;
    const op_route *op = job->op;
    for (size_t row = first; row < end; row++) {
        const float *scores = (const float *)cpu_address(op->scores) + row * op->n_experts;
        backend_choice *chosen = (backend_choice *)cpu_address(op->out) + row * op->n_chosen;
        choose_experts(job->kernels, op, scores, chosen);
        if (op->router.kind == ROUTER_SOFTMAX)
            weigh_by_softmax(op, scores, chosen);
        else
            weigh_by_sigmoid(op, scores, chosen);
        for (size_t i = 0; i < op->n_chosen; i++)
            chosen[i].weight *= op->router.scale;
    }
}

void cpu_op_route(backend *self, const op_route *op)
{
    cpu_backend *cpu = (cpu_backend *)self;
    team_run(cpu->team, op->n_rows, route_rows, &(route_job){&cpu->kernels, op});
}

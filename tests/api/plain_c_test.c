/* The header from C99: two steps of a one-unit LSTM, against the same worked out here. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "caulk/caulk.h"

static void check(caulk_status status) {
  if (status == CAULK_OK) return;
  fprintf(stderr, "%s\n", caulk_last_error());
  exit(1);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

int main(void) {
  const caulk_context_desc context_desc = {.struct_size = sizeof(context_desc)};
  const caulk_rnn_desc desc = {.struct_size = sizeof(desc),
                               .input_size = 1,
                               .hidden_size = 1,
                               .layers = 1,
                               .max_steps = 2,
                               .max_batch = 1,
                               .bias = CAULK_RNN_NO_BIAS};
  caulk_context* context = NULL;
  caulk_rnn_plan* plan = NULL;
  caulk_rnn_plan_info info = {.struct_size = sizeof(info)};
  check(caulk_context_create(&context_desc, &context));
  check(caulk_rnn_plan_create(context, &desc, &plan));
  check(caulk_rnn_plan_get_info(plan, &info));
  caulk_context_destroy(context);

  const float w[4] = {0.5F, -1, 2, 1};
  const float u[4] = {1, 0.25F, -0.5F, 3};
  const float x[2] = {1, -0.5F};
  float y[2] = {0};
  const caulk_rnn_weights weights = {.input = w, .recurrent = u};
  const caulk_rnn_forward_args args = {.struct_size = sizeof(args),
                                       .steps = 2,
                                       .batch = 1,
                                       .weights = &weights,
                                       .x = {x, 1, 1},
                                       .y = {y, 1, 1},
                                       .workspace = malloc(info.forward_workspace_bytes),
                                       .workspace_bytes = info.forward_workspace_bytes};
  check(caulk_rnn_forward(plan, &args));
  free(args.workspace);
  caulk_rnn_plan_destroy(plan);

  double h = 0;
  double c = 0;
  for (int t = 0; t < 2; ++t) {
    c = sigmoid(w[1] * x[t] + u[1] * h) * c + sigmoid(w[0] * x[t] + u[0] * h) * tanh(w[2] * x[t] + u[2] * h);
    h = sigmoid(w[3] * x[t] + u[3] * h) * tanh(c);
    if (!(fabs(y[t] - h) < 1e-6)) return 1;
  }
  return 0;
}

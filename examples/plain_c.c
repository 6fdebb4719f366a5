/* Learns to forecast a signal with all three operations, in C99 on the CPU. An LSTM with random weights turns
 * the signal into features, GEMM forms the normal equations of a linear readout, and Cholesky solves them.
 *
 * Each goes the same way: describe the problem, plan, allocate what the plan asks for, and run.
 */
#include <caulk/caulk.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { kHidden = 32, kTraining = 1500, kSteps = 2000, kAhead = 5 };

/* Each row holds a step's features and then its target, so one product gives both sides of the equations. */
enum { kWidth = kHidden + 1 };

static void check(caulk_status status) {
  if (status == CAULK_OK) return;
  fprintf(stderr, "plain_c: %s\n", caulk_last_error());
  exit(EXIT_FAILURE);
}

/* malloc's alignment is enough for a workspace. */
static void* allocate(int64_t bytes) {
  void* memory = malloc(bytes > 0 ? bytes : 1);
  if (memory != NULL) return memory;
  perror("plain_c");
  exit(EXIT_FAILURE);
}

static void run_lstm(const caulk_context* context, const double* signal, double (*rows)[kWidth]) {
  const caulk_rnn_desc desc = {.struct_size = sizeof(desc),
                               .cell = CAULK_RNN_LSTM,
                               .dtype = CAULK_F64,
                               .input_size = 1,
                               .hidden_size = kHidden,
                               .layers = 1,
                               .max_steps = kSteps,
                               .max_batch = 1};
  caulk_rnn_plan* plan = NULL;
  caulk_rnn_plan_info info = {.struct_size = sizeof(info)};
  check(caulk_rnn_plan_create(context, &desc, &plan));
  check(caulk_rnn_plan_get_info(plan, &info));

  int64_t count = 0;
  check(caulk_rnn_flat_size(&desc, &count));
  double* flat = allocate(count * (int64_t)sizeof(double));
  for (int64_t i = 0; i < count; ++i) flat[i] = rand() / (double)RAND_MAX - 0.5;
  caulk_rnn_weights weights;
  check(caulk_rnn_flat_weights(&desc, CAULK_RNN_FLAT_NATIVE, flat, &weights, 1));

  const caulk_rnn_forward_args args = {.struct_size = sizeof(args),
                                       .steps = kSteps,
                                       .batch = 1,
                                       .weights = &weights,
                                       .x = {.data = signal, .step_stride = 1},
                                       .y = {.data = rows, .step_stride = kWidth},
                                       .workspace = allocate(info.forward_workspace_bytes),
                                       .workspace_bytes = info.forward_workspace_bytes};
  check(caulk_rnn_forward(plan, &args));
  free(args.workspace);
  free(flat);
  caulk_rnn_plan_destroy(plan);
}

/* gram = rows^T rows, over the training steps. */
static void multiply(const caulk_context* context, const double* rows, double* gram) {
  const caulk_gemm_matrix matrix = {.leading_dimension = kWidth, .dtype = CAULK_F64};
  const caulk_gemm_desc desc = {.struct_size = sizeof(desc),
                                .m = kWidth,
                                .n = kWidth,
                                .k = kTraining,
                                .batch = 1,
                                .transpose_a = CAULK_TRANSPOSE,
                                .a = matrix,
                                .b = matrix,
                                .d = matrix};
  caulk_gemm_plan* plan = NULL;
  caulk_gemm_plan_info info = {.struct_size = sizeof(info)};
  check(caulk_gemm_plan_create(context, &desc, &plan));
  check(caulk_gemm_plan_get_info(plan, &info));

  const caulk_gemm_args args = {.struct_size = sizeof(args),
                                .alpha = 1,
                                .a = rows,
                                .b = rows,
                                .d = gram,
                                .workspace = allocate(info.workspace_bytes),
                                .workspace_bytes = info.workspace_bytes};
  check(caulk_gemm(plan, &args));
  free(args.workspace);
  caulk_gemm_plan_destroy(plan);
}

/* The matrix is gram's corner, and the right-hand side its last row. Returns the matrix's status. */
static int32_t solve(const caulk_context* context, double (*gram)[kWidth], double* readout) {
  const caulk_cholesky_desc desc = {
      .struct_size = sizeof(desc), .dtype = CAULK_F64, .n = kHidden, .max_batch = 1};
  caulk_cholesky_plan* plan = NULL;
  caulk_cholesky_plan_info info = {.struct_size = sizeof(info)};
  check(caulk_cholesky_plan_create(context, &desc, &plan));
  check(caulk_cholesky_plan_get_info(plan, &info));

  int32_t status = 0;
  const caulk_cholesky_factor_args args = {.struct_size = sizeof(args),
                                           .batch = 1,
                                           .a = {.data = gram, .row_stride = kWidth, .column_stride = 1},
                                           .factor = {.data = gram, .row_stride = kWidth, .column_stride = 1},
                                           .jitter = 1e-6,
                                           .statuses = &status,
                                           .right_sides = 1,
                                           .b = {.data = gram[kHidden], .row_stride = 1},
                                           .x = {.data = readout, .row_stride = 1},
                                           .workspace = allocate(info.workspace_bytes),
                                           .workspace_bytes = info.workspace_bytes};
  check(caulk_cholesky_factor(plan, &args));
  free(args.workspace);
  caulk_cholesky_plan_destroy(plan);
  return status;
}

int main(void) {
  static double signal[kSteps + kAhead], rows[kSteps][kWidth], gram[kWidth][kWidth], readout[kHidden];
  for (int t = 0; t < kSteps + kAhead; ++t) signal[t] = sin(0.3 * t) + 0.5 * sin(0.71 * t);
  for (int t = 0; t < kSteps; ++t) rows[t][kHidden] = signal[t + kAhead];

  const caulk_context_desc desc = {.struct_size = sizeof(desc), .backend = CAULK_BACKEND_CPU};
  caulk_context* context = NULL;
  check(caulk_context_create(&desc, &context));
  run_lstm(context, signal, rows);
  multiply(context, &rows[0][0], &gram[0][0]);
  const int32_t status = solve(context, gram, readout);
  caulk_context_destroy(context);
  if (status != 0) {
    fprintf(stderr, "plain_c: the leading minor of order %d is not positive definite\n", status);
    return EXIT_FAILURE;
  }

  double squares = 0, naive_squares = 0;
  for (int t = kTraining; t < kSteps; ++t) {
    double forecast = 0;
    for (int i = 0; i < kHidden; ++i) forecast += rows[t][i] * readout[i];
    squares += pow(forecast - signal[t + kAhead], 2);
    naive_squares += pow(signal[t] - signal[t + kAhead], 2);
  }
  printf("Error %d steps ahead, on steps not trained on: %.4f, against %.4f for repeating the last value\n",
         kAhead, sqrt(squares / (kSteps - kTraining)), sqrt(naive_squares / (kSteps - kTraining)));
  return EXIT_SUCCESS;
}

/* The C ABI of caulk: recurrent networks, GEMM and batched Cholesky on CPUs and GPUs, in the caller's memory.
 *
 * A context belongs to one device. A plan is made from a description, never changes, and reports the bytes it
 * needs. A run takes pointers, byte counts and a stream; it allocates nothing and never waits for the device.
 * Every object may be used from several threads at once, and objects may be destroyed in any order.
 *
 * A struct that begins with `struct_size` can grow: zero it, set `struct_size` to its `sizeof`, and fill in
 * what you need. Zero is the default of every option. Sizes and strides are literal.
 */
#ifndef CAULK_CAULK_H
#define CAULK_CAULK_H

#include <stddef.h>
#include <stdint.h>

#define CAULK_API __attribute__((visibility("default")))

/* In C++20 the fields that a caller fills in start at zero, so that an initialiser may leave any out without
 * a warning from -Wextra. The layout is the same as in C. */
#if defined(__cplusplus) && __cplusplus >= 202002L
#define CAULK_ZERO = {}
#else
#define CAULK_ZERO
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ----------------------------------------------------------------------------------------------
 */

typedef int32_t caulk_status;
enum {
  CAULK_OK = 0,
  CAULK_INVALID_ARGUMENT = 1,    /* wrong whatever the device */
  CAULK_UNSUPPORTED = 2,         /* valid, but not for this back end, variant or release */
  CAULK_INSUFFICIENT_MEMORY = 3, /* a buffer or a cap is too small, or an allocation failed */
  CAULK_NO_DEVICE = 4,           /* the back end, its driver or the device is missing */
  CAULK_DEVICE_ERROR = 5         /* the driver or a vendor library failed */
};

/* Why this thread's last failed call failed. Valid until the thread's next caulk call. */
CAULK_API const char* caulk_last_error(void);

/* "major.minor.patch" */
CAULK_API const char* caulk_version(void);

/* ---- Contexts --------------------------------------------------------------------------------------------
 */

/* A build has the CPU and at most one of the others. */
typedef int32_t caulk_backend;
enum { CAULK_BACKEND_CPU = 0, CAULK_BACKEND_CUDA = 1, CAULK_BACKEND_HIP = 2 };

typedef int32_t caulk_dtype;
enum {
  CAULK_DTYPE_DEFAULT = 0,
  CAULK_F32 = 1,
  CAULK_F16 = 2,
  CAULK_BF16 = 3,
  CAULK_F64 = 4,
  CAULK_C64 = 5, /* a real and an imaginary fp32 */
  CAULK_C128 = 6
};

/* A cudaStream_t or a hipStream_t; null is the default stream. The CPU ignores it and has finished when a
 * call returns. */
typedef void* caulk_stream;

typedef struct caulk_context caulk_context;

/* A thread pool of the caller's. It calls `task(work, i)` once for each i from 0 to count - 1, and returns
 * when all have returned and their writes are visible. Tasks never wait for each other, so any order and any
 * threads will do. A run calls it on the run's own thread, with a count of at most the context's `threads`;
 * runs on several threads may call it at once. */
typedef void (*caulk_task)(void* work, int64_t index);
typedef void (*caulk_parallel_for)(void* pool, int64_t count, caulk_task task, void* work);

#define CAULK_MAX_THREADS 1024

typedef struct caulk_context_desc {
  size_t struct_size CAULK_ZERO;
  caulk_backend backend CAULK_ZERO;
  int32_t device CAULK_ZERO; /* the back end's own numbering */
  /* The rest matters to the CPU alone. */
  int64_t threads CAULK_ZERO; /* the most that share a run, the calling one included; 0 is 1 */
  caulk_parallel_for parallel_for CAULK_ZERO; /* if null, the context starts `threads` - 1 of its own */
  void* pool CAULK_ZERO; /* passed to `parallel_for`; must outlive the last run or search */
} caulk_context_desc;

/* Fails with CAULK_NO_DEVICE, and the reason, where there would be none. */
CAULK_API caulk_status caulk_device_count(caulk_backend backend, int32_t* count);

CAULK_API caulk_status caulk_context_create(const caulk_context_desc* desc, caulk_context** context);

/* Like every destroy function, accepts null. Plans and buffers made from the context stay valid. */
CAULK_API void caulk_context_destroy(caulk_context* context);

/* Valid while the context is. */
CAULK_API caulk_status caulk_context_device_name(const caulk_context* context, const char** name);

/* ---- Buffers, for programs with no allocator of their own. The library never makes one by itself. ---------
 */

typedef struct caulk_buffer caulk_buffer;

/* Uninitialised memory on the context's device, aligned to 256 bytes. */
CAULK_API caulk_status caulk_buffer_create(const caulk_context* context, int64_t bytes,
                                           caulk_buffer** buffer);
CAULK_API void caulk_buffer_destroy(caulk_buffer* buffer);

/* Null for a null or empty buffer. */
CAULK_API void* caulk_buffer_data(const caulk_buffer* buffer);

/* Copy from or to host memory after the stream's earlier work, and wait for the copy. */
CAULK_API caulk_status caulk_buffer_write(caulk_buffer* buffer, int64_t offset, const void* host,
                                          int64_t bytes, caulk_stream stream);
CAULK_API caulk_status caulk_buffer_read(const caulk_buffer* buffer, int64_t offset, void* host,
                                         int64_t bytes, caulk_stream stream);

/* ---- Recurrent networks: the description ------------------------------------------------------------------
 * T steps, B rows, I inputs, H hidden units, L layers, D directions, G gates.
 * P is the size of h and of one direction's output: `projection_size` if there is one, otherwise H. */

typedef int32_t caulk_rnn_cell;
enum {
  CAULK_RNN_LSTM = 0, /* gates i, f, g, o */
  CAULK_RNN_GRU = 1,  /* gates r, z, n; r multiplies the recurrent product and its bias */
  CAULK_RNN_TANH = 2,
  CAULK_RNN_RELU = 3
};

typedef int32_t caulk_rnn_direction;
enum { CAULK_RNN_FORWARD = 0, CAULK_RNN_REVERSE = 1, CAULK_RNN_BIDIRECTIONAL = 2 };

typedef int32_t caulk_rnn_bias;
enum { CAULK_RNN_WITH_BIAS = 0, CAULK_RNN_NO_BIAS = 1 };

typedef int32_t caulk_rnn_input;
enum {
  CAULK_RNN_LINEAR_INPUT = 0,
  CAULK_RNN_SKIP_INPUT = 1 /* I = H; the first layer has no input matrix and feeds x to every gate */
};

typedef int32_t caulk_rnn_mode;
enum {
  CAULK_RNN_INFERENCE = 0,
  CAULK_RNN_TRAINING = 1,      /* forward saves gates and states for backward */
  CAULK_RNN_TRAINING_LEAN = 2, /* forward saves states alone, and backward recomputes the gates */
  CAULK_RNN_STEPPING = 3 /* for caulk_rnn_step alone; the direction is forward, and max_steps is not read */
};

/* A layer-normalised LSTM also normalises c. docs/rnn.md has the equations. */
typedef int32_t caulk_rnn_norm;
enum {
  CAULK_RNN_NO_NORM = 0,
  CAULK_RNN_NORM_SUM = 1,  /* normalises the sum of the two products */
  CAULK_RNN_NORM_APART = 2 /* normalises each product by itself */
};

typedef int32_t caulk_math;
enum { CAULK_MATH_STRICT = 0, CAULK_MATH_ALLOW_TF32 = 1 };

typedef struct caulk_rnn_desc {
  size_t struct_size CAULK_ZERO;
  caulk_rnn_cell cell CAULK_ZERO;
  caulk_dtype dtype CAULK_ZERO; /* of x, y, weights and their gradients; CAULK_F32 by default */
  caulk_rnn_mode mode CAULK_ZERO;
  caulk_rnn_direction direction CAULK_ZERO;
  int64_t input_size CAULK_ZERO;
  int64_t hidden_size CAULK_ZERO;
  int64_t projection_size CAULK_ZERO; /* LSTM only; 0 for none */
  int64_t layers CAULK_ZERO;
  int64_t max_steps CAULK_ZERO; /* a run may have any T and B from 0 up to these */
  int64_t max_batch CAULK_ZERO;
  caulk_rnn_bias bias CAULK_ZERO;
  caulk_rnn_input input CAULK_ZERO;
  /* The type of states and their gradients: `dtype`, or CAULK_F32 in a 16-bit network. */
  caulk_dtype state_dtype CAULK_ZERO;
  caulk_math math CAULK_ZERO;           /* matters to CAULK_F32 alone */
  int64_t max_scratch_bytes CAULK_ZERO; /* a cap on each workspace; 0 for none */
  const char* variant CAULK_ZERO; /* forces one by name; null takes the first that accepts the problem */
  /* Stepping in CAULK_F32 on the CPU may keep the matrices in CAULK_F16 or CAULK_BF16. The rest stays fp32.
   */
  caulk_dtype weight_dtype CAULK_ZERO;
  /* An ensemble is this many networks of one shape, each with its own weights and an equal share of a run's
   * rows, in order. It takes no packed input, prepared weights or `deferred`. 0 is 1. */
  int32_t members CAULK_ZERO;
  /* The probability that a unit of h is dropped on its way into the recurrent product. A row has one mask for
   * each layer and direction, which follows from the seed, offset and rows of a run's `dropout`. */
  double recurrent_dropout CAULK_ZERO;
  double cell_clip CAULK_ZERO; /* LSTM only; each new c is kept within plus and minus this; 0 for no bound */
  double norm_epsilon CAULK_ZERO; /* is added to each variance; 1e-5 by default */
  /* LSTM only, with no projection, skip input, lean mode, stepping or ensemble. */
  caulk_rnn_norm norm CAULK_ZERO;
  int32_t cell_states CAULK_ZERO; /* LSTM only; 1 lets runs give c at every step, and take its gradient */
} caulk_rnn_desc;

/* ---- Recurrent networks: plans ---------------------------------------------------------------------------
 */

typedef struct caulk_rnn_plan caulk_rnn_plan;

/* `workspace`, `saved`, `deferred` and the memory of prepared weights must be aligned to this many bytes; any
 * other array to its element. */
#define CAULK_ALIGNMENT 16

typedef struct caulk_rnn_plan_info {
  size_t struct_size;
  const char* variant; /* valid for the life of the process */
  int64_t forward_workspace_bytes;
  int64_t backward_workspace_bytes;
  /* Forward saves a dense array of T x B x saved_row_bytes bytes. The width is the same for every variant. */
  int64_t saved_row_bytes;
  /* Needed only to leave the weight gradients to caulk_rnn_backward_weights. */
  int64_t deferred_bytes;
  /* What caulk_rnn_prepare_weights writes, and the smaller workspaces of a run that is given that. */
  int64_t prepared_bytes;
  int64_t prepared_forward_workspace_bytes;
  int64_t prepared_backward_workspace_bytes;
} caulk_rnn_plan_info;

/* The context's variants in order of preference. Past the last, `*name` is null. */
CAULK_API caulk_status caulk_rnn_variant_name(const caulk_context* context, int32_t index, const char** name);

/* The status and message that planning would give, with no plan to destroy. */
CAULK_API caulk_status caulk_rnn_check(const caulk_context* context, const caulk_rnn_desc* desc);

CAULK_API caulk_status caulk_rnn_plan_create(const caulk_context* context, const caulk_rnn_desc* desc,
                                             caulk_rnn_plan** plan);
CAULK_API void caulk_rnn_plan_destroy(caulk_rnn_plan* plan);
CAULK_API caulk_status caulk_rnn_plan_get_info(const caulk_rnn_plan* plan, caulk_rnn_plan_info* info);

/* ---- Recurrent networks: runs -----------------------------------------------------------------------------
 * Pointers are to the device's memory, except `weights`, `norms` and their gradients, which are host arrays
 * of L x D entries, layer by layer, the forward direction first. The structs without a `struct_size` never
 * change.
 */

/* A [T, B, width] array whose last axis is contiguous. Strides count elements. */
typedef struct caulk_sequence {
  void* data CAULK_ZERO;
  int64_t step_stride CAULK_ZERO;
  int64_t batch_stride CAULK_ZERO;
} caulk_sequence;

typedef struct caulk_const_sequence {
  const void* data CAULK_ZERO;
  int64_t step_stride CAULK_ZERO;
  int64_t batch_stride CAULK_ZERO;
} caulk_const_sequence;

/* One layer and direction: dense, row-major, gate after gate, as in PyTorch. What the network lacks is null.
 * A null bias counts as zero. */
typedef struct caulk_rnn_weights {
  const void* input CAULK_ZERO;          /* [G H, I] in the first layer, [G H, D P] above it */
  const void* recurrent CAULK_ZERO;      /* [G H, P] */
  const void* input_bias CAULK_ZERO;     /* [G H] */
  const void* recurrent_bias CAULK_ZERO; /* [G H] */
  const void* projection CAULK_ZERO;     /* [P, H] */
} caulk_rnn_weights;

/* The same shapes. A null gradient is not computed. */
typedef struct caulk_rnn_weight_gradients {
  void* input CAULK_ZERO;
  void* recurrent CAULK_ZERO;
  void* input_bias CAULK_ZERO;
  void* recurrent_bias CAULK_ZERO;
  void* projection CAULK_ZERO;
} caulk_rnn_weight_gradients;

/* What a layer-normalised LSTM has besides, for one layer and direction. Its two biases are added after the
 * normalisation. Neither prepared weights nor a flat buffer hold these. */
typedef struct caulk_rnn_norms {
  const void* gate_gain CAULK_ZERO; /* [4 H], for the sum or for the input product */
  /* [4 H], for the recurrent product; null unless they are normalised apart. */
  const void* recurrent_gain CAULK_ZERO;
  const void* cell_gain CAULK_ZERO; /* [H] */
  const void* cell_bias CAULK_ZERO; /* [H] */
} caulk_rnn_norms;

typedef struct caulk_rnn_norm_gradients {
  void* gate_gain CAULK_ZERO;
  void* recurrent_gain CAULK_ZERO;
  void* cell_gain CAULK_ZERO;
  void* cell_bias CAULK_ZERO;
} caulk_rnn_norm_gradients;

/* Weights as one plan's kernels read them. Only caulk_rnn_prepare_weights fills this in, and it may be
 * copied. The bytes cannot be moved, stored or given to another plan, even one with the same description. */
typedef struct caulk_rnn_prepared {
  const void* data;
  int64_t bytes;
  uint64_t stamp;
} caulk_rnn_prepared;

typedef struct caulk_rnn_prepare_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  const caulk_rnn_weights* weights CAULK_ZERO;
  void* memory CAULK_ZERO; /* may hold anything */
  int64_t memory_bytes CAULK_ZERO;
  caulk_rnn_prepared* prepared CAULK_ZERO; /* on the host; gets what runs take */
} caulk_rnn_prepare_args;

/* Copies the weights into `memory`, so that runs need not pack them. Once the stream has done that, `weights`
 * may change or go, and any runs of the plan may share the copy, with any T and B, thread and stream. It can
 * be written again while no run reads it. Like a run, this allocates nothing and never waits. */
CAULK_API caulk_status caulk_rnn_prepare_weights(const caulk_rnn_plan* plan,
                                                 const caulk_rnn_prepare_args* args);

/* PyTorch's packed form, for x, y and their gradients; it needs `lengths` too. Step t of row b lies at
 * (step_starts[t] + b) * batch_stride, and `step_stride` is unused. That position must come before the next
 * step's start and before `rows`; otherwise the row's length counts as out of range. */
typedef struct caulk_packing {
  const int64_t* step_starts CAULK_ZERO; /* [T]; null for strided arrays */
  int64_t rows CAULK_ZERO;               /* 0 for strided arrays */
} caulk_packing;

/* Applied to the output of every layer but the last. The mask is a function of these values alone. */
typedef struct caulk_dropout {
  double probability CAULK_ZERO;
  uint64_t seed CAULK_ZERO;
  uint64_t offset CAULK_ZERO;
  const uint64_t* device_seed CAULK_ZERO;   /* if not null, replaces `seed` */
  const uint64_t* device_offset CAULK_ZERO; /* if not null, is added to `offset` */
  int64_t first_step CAULK_ZERO;            /* where this run lies in a longer sequence */
  int64_t first_row CAULK_ZERO;             /* and in a larger batch */
  /* Optional, [B]. Each row's key stands in for its position, so its mask follows it into any batch. */
  const uint64_t* row_keys CAULK_ZERO;
} caulk_dropout;

typedef struct caulk_rnn_forward_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t steps CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  const caulk_rnn_weights* weights CAULK_ZERO;
  caulk_const_sequence x CAULK_ZERO; /* [T, B, I] */
  caulk_sequence y CAULK_ZERO;       /* [T, B, D P] */
  /* Optional and dense: h is [L D, B, P], and c, which only an LSTM has, [L D, B, H]. A null initial state is
   * zero. A final state may be the same array as its initial state. */
  const void* h_initial CAULK_ZERO;
  const void* c_initial CAULK_ZERO;
  void* h_final CAULK_ZERO;
  void* c_final CAULK_ZERO;
  /* Optional, [B], in any order. Past its length a row's x is ignored and its y is zero. A length that is not
   * from 0 to T is refused on the CPU. A GPU, where checking would wait, makes that row's results NaN. */
  const int32_t* lengths CAULK_ZERO;
  /* Optional, [T, B] of bytes. One that is not zero cuts its row before that step: the state that would cross
   * the cut, in either direction, becomes zero. */
  caulk_const_sequence resets CAULK_ZERO;
  caulk_packing packing CAULK_ZERO;
  caulk_dropout dropout CAULK_ZERO;
  void* saved CAULK_ZERO; /* training plans only */
  int64_t saved_bytes CAULK_ZERO;
  void* workspace CAULK_ZERO; /* may hold anything */
  int64_t workspace_bytes CAULK_ZERO;
  caulk_rnn_prepared prepared CAULK_ZERO; /* optional; it takes the place of `weights`, which is then null */
  /* In an ensemble, `weights` has the first member's tensors. Each later member's lie this many elements on,
   * as in an array of flat buffers. With 0, each tensor is a dense array [members, ...] instead. */
  int64_t member_stride CAULK_ZERO;
  /* Optional, [T, B] of bytes. One that is zero skips its step: x is ignored, y is zero, and the state is
   * kept. A reset on that step still cuts the row. */
  caulk_const_sequence mask CAULK_ZERO;
  /* Optional, [T, B, D H] in `dtype`: the last layer's c after each step, and zero where y is. */
  caulk_sequence cell_states CAULK_ZERO;
  const caulk_rnn_norms* norms CAULK_ZERO;
} caulk_rnn_forward_args;

typedef int32_t caulk_gradient_update;
enum { CAULK_OVERWRITE = 0, CAULK_ACCUMULATE = 1 };

/* steps, batch, weights, norms, x, lengths, resets, mask, packing, dropout and saved are those of the forward
 * run. */
typedef struct caulk_rnn_backward_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t steps CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  const caulk_rnn_weights* weights CAULK_ZERO;
  caulk_const_sequence x CAULK_ZERO;
  /* Gradients coming in; null is zero. */
  caulk_const_sequence dy CAULK_ZERO;
  const void* dh_final CAULK_ZERO;
  const void* dc_final CAULK_ZERO;
  /* Gradients going out; null is not computed. */
  caulk_sequence dx CAULK_ZERO;
  void* dh_initial CAULK_ZERO;
  void* dc_initial CAULK_ZERO;
  const caulk_rnn_weight_gradients* weight_gradients CAULK_ZERO;
  const int32_t* lengths CAULK_ZERO;
  caulk_const_sequence resets CAULK_ZERO;
  caulk_packing packing CAULK_ZERO;
  caulk_dropout dropout CAULK_ZERO;
  const void* saved CAULK_ZERO;
  int64_t saved_bytes CAULK_ZERO;
  void* workspace CAULK_ZERO;
  int64_t workspace_bytes CAULK_ZERO;
  /* Optional. caulk_rnn_backward fills it, and caulk_rnn_backward_weights reads it. */
  void* deferred CAULK_ZERO;
  int64_t deferred_bytes CAULK_ZERO;
  caulk_gradient_update weight_update CAULK_ZERO;
  int32_t reserved CAULK_ZERO;            /* zero */
  caulk_rnn_prepared prepared CAULK_ZERO; /* as in forward; either pass may use it or `weights` */
  int64_t member_stride CAULK_ZERO;       /* as in forward, and of `weight_gradients` too */
  caulk_const_sequence mask CAULK_ZERO;
  caulk_const_sequence d_cell_states CAULK_ZERO; /* null is zero */
  const caulk_rnn_norms* norms CAULK_ZERO;
  /* Optional, and only beside `weight_gradients`. */
  const caulk_rnn_norm_gradients* norm_gradients CAULK_ZERO;
} caulk_rnn_backward_args;

CAULK_API caulk_status caulk_rnn_forward(const caulk_rnn_plan* plan, const caulk_rnn_forward_args* args);
CAULK_API caulk_status caulk_rnn_backward(const caulk_rnn_plan* plan, const caulk_rnn_backward_args* args);

/* The weight gradients of an earlier caulk_rnn_backward by this plan that was given `deferred`. Takes the
 * same arguments, and ignores the weights and every gradient but those of the weights and the norms. */
CAULK_API caulk_status caulk_rnn_backward_weights(const caulk_rnn_plan* plan,
                                                  const caulk_rnn_backward_args* args);

/* One step of B streams, for a stepping plan. All arrays are dense, and none overlaps another. */
typedef struct caulk_rnn_step_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  caulk_rnn_prepared prepared CAULK_ZERO;
  const void* x CAULK_ZERO;   /* [B, I] */
  void* y CAULK_ZERO;         /* [B, P] */
  void* h CAULK_ZERO;         /* [L, B, P], which is read and then overwritten */
  void* c CAULK_ZERO;         /* [L, B, H] likewise, for an LSTM */
  void* workspace CAULK_ZERO; /* of the plan's prepared_forward_workspace_bytes; may hold anything */
  int64_t workspace_bytes CAULK_ZERO;
  /* Count the calls here. It changes no result, but lets a step start on the weights that are still in cache.
   */
  uint64_t frame CAULK_ZERO;
} caulk_rnn_step_args;

/* On the CPU it runs on the calling thread, takes no lock and makes no system call. */
CAULK_API caulk_status caulk_rnn_step(const caulk_rnn_plan* plan, const caulk_rnn_step_args* args);

/* ---- Recurrent networks: all weights in one flat buffer ---------------------------------------------------
 * These read only the network from a description: its cell, types, sizes, layers, direction, bias and input.
 */

typedef int32_t caulk_rnn_flat_layout;
enum {
  CAULK_RNN_FLAT_NATIVE = 0,  /* each layer's and direction's matrices, then each one's biases */
  CAULK_RNN_FLAT_JAX = 0,     /* jax.experimental.rnn's is the same */
  CAULK_RNN_FLAT_PYTORCH = 1, /* the parameters of a torch.nn module, end to end */
  CAULK_RNN_FLAT_MIOPEN = 2   /* gates i, f, o, g and z, r, n; no projection */
};

typedef int32_t caulk_rnn_tensor;
enum {
  CAULK_RNN_INPUT_MATRIX = 0,
  CAULK_RNN_RECURRENT_MATRIX = 1,
  CAULK_RNN_INPUT_BIAS = 2,
  CAULK_RNN_RECURRENT_BIAS = 3,
  CAULK_RNN_PROJECTION_MATRIX = 4
};

/* Names one gate's part of one tensor. `gate` counts in the order of caulk_rnn_cell whatever the layout. */
typedef struct caulk_rnn_piece {
  int64_t layer CAULK_ZERO;
  int32_t direction CAULK_ZERO; /* 0..D-1 */
  caulk_rnn_tensor tensor CAULK_ZERO;
  int64_t gate CAULK_ZERO; /* 0 for the projection */
} caulk_rnn_piece;

/* In elements, row-major. A bias has one column, and a piece that the network lacks has no rows. */
typedef struct caulk_rnn_extent {
  int64_t offset;
  int64_t rows;
  int64_t columns;
} caulk_rnn_extent;

/* The same in every layout. */
CAULK_API caulk_status caulk_rnn_flat_size(const caulk_rnn_desc* desc, int64_t* elements);

CAULK_API caulk_status caulk_rnn_flat_locate(const caulk_rnn_desc* desc, caulk_rnn_flat_layout layout,
                                             const caulk_rnn_piece* piece, caulk_rnn_extent* extent);

/* Point the `count` = L x D entries of a run's array into a buffer. MIOpen's must be converted first. */
CAULK_API caulk_status caulk_rnn_flat_weights(const caulk_rnn_desc* desc, caulk_rnn_flat_layout layout,
                                              const void* flat, caulk_rnn_weights* weights, int64_t count);
CAULK_API caulk_status caulk_rnn_flat_weight_gradients(const caulk_rnn_desc* desc,
                                                       caulk_rnn_flat_layout layout, void* flat,
                                                       caulk_rnn_weight_gradients* gradients, int64_t count);

/* Copies between two separate buffers of `bytes` each on the context's device, changing the layout. */
CAULK_API caulk_status caulk_rnn_flat_convert(const caulk_context* context, const caulk_rnn_desc* desc,
                                              caulk_rnn_flat_layout from_layout, const void* from,
                                              caulk_rnn_flat_layout to_layout, void* to, int64_t bytes,
                                              caulk_stream stream);

/* ---- Batched Cholesky ------------------------------------------------------------------------------------
 * A = L L^H from the lower triangle, or A = U^H U from the upper. "Real" below is the type of an element, or
 * of a complex element's parts. */

/* A batch of matrices: either `data` and `batch_stride`, or `pointers`, an array in the device's memory.
 * Strides count elements, so row-major has a `column_stride` of 1, and column-major a `row_stride` of 1.
 * Neither may be 0 along an axis of more than one entry. */
typedef struct caulk_matrices {
  void* data CAULK_ZERO;
  void* const* pointers CAULK_ZERO;
  int64_t batch_stride CAULK_ZERO;
  int64_t row_stride CAULK_ZERO;
  int64_t column_stride CAULK_ZERO;
} caulk_matrices;

typedef struct caulk_const_matrices {
  const void* data CAULK_ZERO;
  const void* const* pointers CAULK_ZERO;
  int64_t batch_stride CAULK_ZERO;
  int64_t row_stride CAULK_ZERO;
  int64_t column_stride CAULK_ZERO;
} caulk_const_matrices;

typedef int32_t caulk_triangle;
enum { CAULK_LOWER = 0, CAULK_UPPER = 1 };

typedef struct caulk_cholesky_desc {
  size_t struct_size CAULK_ZERO;
  caulk_dtype dtype CAULK_ZERO; /* CAULK_F32, which is the default, CAULK_F64, CAULK_C64 or CAULK_C128 */
  caulk_triangle triangle CAULK_ZERO;
  int64_t n CAULK_ZERO;
  int64_t max_batch CAULK_ZERO;   /* a run may have any batch from 0 up to this */
  const char* variant CAULK_ZERO; /* forces one by name; null takes the first that accepts the problem */
} caulk_cholesky_desc;

typedef struct caulk_cholesky_plan caulk_cholesky_plan;

typedef struct caulk_cholesky_plan_info {
  size_t struct_size;
  const char* variant;     /* valid for the life of the process */
  int64_t workspace_bytes; /* on a GPU, 0 up to n = 128 */
} caulk_cholesky_plan_info;

/* The context's variants in order of preference. Past the last, `*name` is null. */
CAULK_API caulk_status caulk_cholesky_variant_name(const caulk_context* context, int32_t index,
                                                   const char** name);

/* The status and message that planning would give, with no plan to destroy. */
CAULK_API caulk_status caulk_cholesky_check(const caulk_context* context, const caulk_cholesky_desc* desc);

CAULK_API caulk_status caulk_cholesky_plan_create(const caulk_context* context,
                                                  const caulk_cholesky_desc* desc,
                                                  caulk_cholesky_plan** plan);
CAULK_API void caulk_cholesky_plan_destroy(caulk_cholesky_plan* plan);
CAULK_API caulk_status caulk_cholesky_plan_get_info(const caulk_cholesky_plan* plan,
                                                    caulk_cholesky_plan_info* info);

typedef uint32_t caulk_cholesky_options;
enum {
  CAULK_CHOLESKY_SYMMETRIZE = 1,          /* factor (A + A^H) / 2; otherwise the other triangle is ignored */
  CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE = 2, /* of the factor; otherwise it is not written */
  CAULK_CHOLESKY_NAN_ON_FAILURE = 4       /* fill a failed factor's triangle; otherwise it is unspecified */
};

typedef struct caulk_cholesky_factor_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  caulk_const_matrices a CAULK_ZERO; /* [n, n] */
  caulk_matrices factor CAULK_ZERO;  /* [n, n]; may be `a` */
  caulk_cholesky_options options CAULK_ZERO;
  int32_t reserved CAULK_ZERO; /* zero */
  /* Both are added to the diagonal. */
  double jitter CAULK_ZERO;
  const void* jitters CAULK_ZERO; /* optional, [batch] of real */
  /* Optional, [batch]. 0, or the order of the first leading minor whose pivot is not positive and finite. */
  int32_t* statuses CAULK_ZERO;
  void* log_determinants CAULK_ZERO; /* optional, [batch] of real; NaN where a matrix failed */
  /* If not 0, also solves A x = b; x is NaN where a matrix failed. If 0, b and x are null. */
  int64_t right_sides CAULK_ZERO;
  caulk_const_matrices b CAULK_ZERO; /* [n, right_sides] */
  caulk_matrices x CAULK_ZERO;       /* [n, right_sides]; may be `b` */
  void* workspace CAULK_ZERO;
  int64_t workspace_bytes CAULK_ZERO;
  /* Optional, [batch], for real matrices and one right-hand side: the log density at b of the Gaussian whose
   * mean is zero and whose covariance is A. NaN where a matrix failed. */
  void* log_densities CAULK_ZERO;
} caulk_cholesky_factor_args;

typedef struct caulk_cholesky_solve_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  caulk_const_matrices factor CAULK_ZERO; /* only its triangle is read */
  int64_t right_sides CAULK_ZERO;
  caulk_const_matrices b CAULK_ZERO;
  caulk_matrices x CAULK_ZERO; /* may be `b` */
  void* workspace CAULK_ZERO;
  int64_t workspace_bytes CAULK_ZERO;
} caulk_cholesky_solve_args;

typedef uint32_t caulk_triangular_options;
enum {
  CAULK_TRIANGULAR_RIGHT = 1,        /* solve x op(T) = b, where b and x are [right_sides, n] */
  CAULK_TRIANGULAR_TRANSPOSE = 2,    /* op transposes */
  CAULK_TRIANGULAR_CONJUGATE = 4,    /* op conjugates */
  CAULK_TRIANGULAR_UNIT_DIAGONAL = 8 /* the diagonal counts as ones, whatever it holds */
};

/* Solves op(T) x = b. A zero on the diagonal gives infinity or NaN. */
typedef struct caulk_triangular_solve_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  caulk_const_matrices factor CAULK_ZERO; /* T, which may be any triangle; the other is not read */
  int64_t right_sides CAULK_ZERO;
  caulk_const_matrices b CAULK_ZERO; /* [n, right_sides] */
  caulk_matrices x CAULK_ZERO;       /* may be `b` */
  void* workspace CAULK_ZERO;
  int64_t workspace_bytes CAULK_ZERO;
  caulk_triangular_options options CAULK_ZERO;
  int32_t reserved CAULK_ZERO; /* zero */
} caulk_triangular_solve_args;

/* The next three write both triangles of a Hermitian matrix, which overlaps no input. */

typedef struct caulk_cholesky_inverse_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  caulk_const_matrices factor CAULK_ZERO;
  caulk_matrices inverse CAULK_ZERO; /* of A */
  void* workspace CAULK_ZERO;
  int64_t workspace_bytes CAULK_ZERO;
} caulk_cholesky_inverse_args;

/* From the gradient of the factor to that of A. Where a matrix failed, that is zero if d_factor is all zero
 * or NaN, and otherwise NaN. */
typedef struct caulk_cholesky_gradient_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  caulk_const_matrices factor CAULK_ZERO;
  caulk_const_matrices d_factor CAULK_ZERO; /* only its triangle counts */
  caulk_matrices da CAULK_ZERO;
  void* workspace CAULK_ZERO;
  int64_t workspace_bytes CAULK_ZERO;
} caulk_cholesky_gradient_args;

/* From the gradient of `log_densities` to those of A and b, with the factor and x of that run. Where a matrix
 * failed, they are zero if its d_log_densities is zero or NaN, and otherwise NaN. */
typedef struct caulk_gaussian_gradient_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  int64_t batch CAULK_ZERO;
  caulk_const_matrices factor CAULK_ZERO;
  const void* x CAULK_ZERO;               /* dense, [batch, n] */
  const void* d_log_densities CAULK_ZERO; /* [batch] */
  caulk_matrices da CAULK_ZERO;
  void* db CAULK_ZERO; /* optional and dense, [batch, n] */
  void* workspace CAULK_ZERO;
  int64_t workspace_bytes CAULK_ZERO;
} caulk_gaussian_gradient_args;

/* A matrix that fails is no error of the call, and leaves the rest of the batch alone. */
CAULK_API caulk_status caulk_cholesky_factor(const caulk_cholesky_plan* plan,
                                             const caulk_cholesky_factor_args* args);
CAULK_API caulk_status caulk_cholesky_solve(const caulk_cholesky_plan* plan,
                                            const caulk_cholesky_solve_args* args);
CAULK_API caulk_status caulk_triangular_solve(const caulk_cholesky_plan* plan,
                                              const caulk_triangular_solve_args* args);
CAULK_API caulk_status caulk_cholesky_inverse(const caulk_cholesky_plan* plan,
                                              const caulk_cholesky_inverse_args* args);
CAULK_API caulk_status caulk_cholesky_gradient(const caulk_cholesky_plan* plan,
                                               const caulk_cholesky_gradient_args* args);
CAULK_API caulk_status caulk_gaussian_gradient(const caulk_cholesky_plan* plan,
                                               const caulk_gaussian_gradient_args* args);

/* ---- GEMM ------------------------------------------------------------------------------------------------
 * D = activation(alpha op(A) op(B) + beta C + bias), where op(A) is [m, k], op(B) is [k, n], and C and D are
 * [m, n]. Sums, alpha and beta are fp64 for fp64 matrices, and otherwise fp32. */

typedef int32_t caulk_order;
enum { CAULK_ROW_MAJOR = 0, CAULK_COLUMN_MAJOR = 1 };

typedef int32_t caulk_transpose;
enum { CAULK_NO_TRANSPOSE = 0, CAULK_TRANSPOSE = 1 };

typedef int32_t caulk_gemm_bias;
enum {
  CAULK_GEMM_NO_BIAS = 0,
  CAULK_GEMM_BIAS_PER_COLUMN = 1, /* [n], added to every row */
  CAULK_GEMM_BIAS_PER_ROW = 2     /* [m], added to every column */
};

typedef int32_t caulk_activation;
enum {
  CAULK_ACTIVATION_NONE = 0,
  CAULK_ACTIVATION_RELU = 1,
  CAULK_ACTIVATION_GELU_TANH = 2,
  CAULK_ACTIVATION_SILU = 3,
  CAULK_ACTIVATION_SIGMOID = 4,
  CAULK_ACTIVATION_TANH = 5
};

/* As a `batch_stride`, this says that the run is given an array of `batch` pointers in the device's memory.
 */
#define CAULK_BATCH_OF_POINTERS INT64_MIN

/* A matrix as it is stored, before any transpose. Strides count elements. This struct never changes. */
typedef struct caulk_gemm_matrix {
  /* The stride from one row to the next or, if column-major, one column to the next. */
  int64_t leading_dimension CAULK_ZERO;
  int64_t batch_stride CAULK_ZERO; /* 0 gives an input's one matrix to the whole batch */
  caulk_dtype dtype CAULK_ZERO;
  int32_t reserved CAULK_ZERO; /* zero */
} caulk_gemm_matrix;

typedef struct caulk_gemm_desc {
  size_t struct_size CAULK_ZERO;
  int64_t m CAULK_ZERO;
  int64_t n CAULK_ZERO;
  int64_t k CAULK_ZERO;
  int64_t batch CAULK_ZERO;     /* 1 for a single product */
  caulk_order order CAULK_ZERO; /* of all four matrices */
  caulk_transpose transpose_a CAULK_ZERO;
  caulk_transpose transpose_b CAULK_ZERO;
  caulk_math math CAULK_ZERO;     /* matters to CAULK_F32 alone */
  caulk_gemm_matrix a CAULK_ZERO; /* CAULK_F32 by default */
  caulk_gemm_matrix b CAULK_ZERO; /* of a's type */
  caulk_gemm_matrix c CAULK_ZERO; /* of d's type; if both strides are 0, it has d's */
  caulk_gemm_matrix d CAULK_ZERO; /* of a's type, or CAULK_F32 where that has 16 bits */
  caulk_activation activation CAULK_ZERO;
  caulk_gemm_bias bias CAULK_ZERO; /* dense, and of d's type */
  int64_t bias_batch_stride CAULK_ZERO;
  int64_t max_scratch_bytes CAULK_ZERO; /* a cap on the workspace; 0 for none */
  const char* variant CAULK_ZERO; /* forces one by name; null takes the first that accepts the problem */
} caulk_gemm_desc;

typedef struct caulk_gemm_plan caulk_gemm_plan;

typedef struct caulk_gemm_plan_info {
  size_t struct_size;
  const char* variant; /* valid for the life of the process */
  int64_t workspace_bytes;
} caulk_gemm_plan_info;

/* The context's variants in order of preference. Past the last, `*name` is null. */
CAULK_API caulk_status caulk_gemm_variant_name(const caulk_context* context, int32_t index,
                                               const char** name);

/* The status and message that planning would give, with no plan to destroy. */
CAULK_API caulk_status caulk_gemm_check(const caulk_context* context, const caulk_gemm_desc* desc);

CAULK_API caulk_status caulk_gemm_plan_create(const caulk_context* context, const caulk_gemm_desc* desc,
                                              caulk_gemm_plan** plan);
CAULK_API void caulk_gemm_plan_destroy(caulk_gemm_plan* plan);
CAULK_API caulk_status caulk_gemm_plan_get_info(const caulk_gemm_plan* plan, caulk_gemm_plan_info* info);

/* What is not read may be null. */
typedef struct caulk_gemm_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  double alpha CAULK_ZERO; /* literal: at 0, a and b are not read */
  double beta CAULK_ZERO;  /* at 0, c is not read */
  const void* a CAULK_ZERO;
  const void* b CAULK_ZERO;
  const void* c CAULK_ZERO;
  void* d CAULK_ZERO; /* may be `c`, with the same strides; otherwise it shares no element with an input */
  const void* bias CAULK_ZERO;
  void* workspace CAULK_ZERO; /* may hold anything */
  int64_t workspace_bytes CAULK_ZERO;
} caulk_gemm_args;

CAULK_API caulk_status caulk_gemm(const caulk_gemm_plan* plan, const caulk_gemm_args* args);

/* ---- Searches --------------------------------------------------------------------------------------------
 * Planning chooses without running anything. A search times each variant that takes a description, with each
 * of the vendor's algorithms for it, on made-up data of the largest size described. Where the description
 * names a variant, it times that one's algorithms alone. Unlike a run, a search waits for its stream. */

/* A plain value, with nothing to destroy. This struct never changes. */
typedef struct caulk_candidate {
  char variant[48];        /* as a description's `variant`, this makes the plan that was timed */
  double microseconds;     /* of a run; for a training plan, of forward and backward */
  int64_t workspace_bytes; /* the largest that a run of the plan needs */
} caulk_candidate;

typedef struct caulk_search_args {
  size_t struct_size CAULK_ZERO;
  caulk_stream stream CAULK_ZERO;
  /* On the device, aligned to CAULK_ALIGNMENT; holds the data, and is overwritten. */
  void* scratch CAULK_ZERO;
  int64_t scratch_bytes CAULK_ZERO;
  caulk_candidate* candidates CAULK_ZERO; /* on the host; gets the fastest `capacity` of them, in order */
  int64_t capacity CAULK_ZERO;
} caulk_search_args;

/* The scratch that a search needs. These run nothing. */
CAULK_API caulk_status caulk_rnn_search_bytes(const caulk_context* context, const caulk_rnn_desc* desc,
                                              int64_t* bytes);
CAULK_API caulk_status caulk_cholesky_search_bytes(const caulk_context* context,
                                                   const caulk_cholesky_desc* desc, int64_t* bytes);
CAULK_API caulk_status caulk_gemm_search_bytes(const caulk_context* context, const caulk_gemm_desc* desc,
                                               int64_t* bytes);

/* `count` gets the number of candidates written, which is at least 1. */
CAULK_API caulk_status caulk_rnn_search(const caulk_context* context, const caulk_rnn_desc* desc,
                                        const caulk_search_args* args, int64_t* count);
CAULK_API caulk_status caulk_cholesky_search(const caulk_context* context, const caulk_cholesky_desc* desc,
                                             const caulk_search_args* args, int64_t* count);
CAULK_API caulk_status caulk_gemm_search(const caulk_context* context, const caulk_gemm_desc* desc,
                                         const caulk_search_args* args, int64_t* count);

#ifdef __cplusplus
}
#endif

#undef CAULK_ZERO

#endif /* CAULK_CAULK_H */

// Faults with the descriptors of cuDNN or MIOpen, which need no GPU.
#include "twins.h"

#ifdef WITH_MIOPEN
typedef struct miopenTensorArgument_t miopenTensorArgument_t;  // which its header forgets for C
#include <miopen/miopen.h>
#define DNN(name) miopen##name
static int set_tensor(miopenTensorDescriptor_t tensor) {
  return miopenSet4dTensorDescriptor(tensor, miopenFloat, 2, 3, 4, 5);
}
static int set_rnn(miopenRNNDescriptor_t rnn, miopenDropoutDescriptor_t dropout) {
  return miopenSetRNNDescriptor_V2(rnn, 24, 2, dropout, miopenRNNlinear, miopenRNNunidirection, miopenLSTM,
                                   miopenRNNwithBias, miopenRNNdefault, miopenFloat);
}
static int hidden_size(miopenRNNDescriptor_t rnn) {
  int size = 0;
  CHECK(miopenGetRNNDescriptor_V2(rnn, &size, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL));
  return size;
}
#else
#include <cudnn.h>
#define DNN(name) cudnn##name
static int set_tensor(cudnnTensorDescriptor_t tensor) {
  return cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 2, 3, 4, 5);
}
static int set_rnn(cudnnRNNDescriptor_t rnn, cudnnDropoutDescriptor_t dropout) {
  return cudnnSetRNNDescriptor_v8(rnn, CUDNN_RNN_ALGO_STANDARD, CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS,
                                  CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT,
                                  CUDNN_DATA_FLOAT, CUDNN_DEFAULT_MATH, 16, 24, 24, 2, dropout, 0);
}
static int hidden_size(cudnnRNNDescriptor_t rnn) {
  int size = 0;
  CHECK(cudnnGetRNNDescriptor_v8(rnn, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, &size, NULL, NULL,
                                 NULL, NULL));
  return size;
}
#endif

typedef DNN(TensorDescriptor_t) Tensor;

static Tensor describe_tensor(void) {
  Tensor tensor;
  CHECK(DNN(CreateTensorDescriptor)(&tensor));
  CHECK(set_tensor(tensor));
  return tensor;
}

static void leak(int step, bool faulty) {
  Tensor tensor = describe_tensor();
  if (!faulty) CHECK(DNN(DestroyTensorDescriptor)(tensor));
}

static void rare_leak(int step, bool faulty) { leak(step, faulty && step % 100 == 37); }

// Keys never repeat, so the least recently used entry is the oldest. The faulty cache never evicts.
static void cache(int step, bool faulty) {
  static Tensor entries[1000];
  Tensor* entry = &entries[step % 1000];
  if (*entry != NULL && !faulty) CHECK(DNN(DestroyTensorDescriptor)(*entry));
  *entry = describe_tensor();
}

static void early_destroy(int step, bool faulty) {
  Tensor tensor = describe_tensor();
  if (faulty) CHECK(DNN(DestroyTensorDescriptor)(tensor));
  Tensor other = describe_tensor();
  CHECK(set_tensor(tensor));
  CHECK(DNN(DestroyTensorDescriptor)(other));
  if (!faulty) CHECK(DNN(DestroyTensorDescriptor)(tensor));
}

static void double_destroy(int step, bool faulty) {
  Tensor tensor = describe_tensor();
  CHECK(DNN(DestroyTensorDescriptor)(tensor));
  if (faulty) CHECK(DNN(DestroyTensorDescriptor)(tensor));
}

static void early_dropout(int step, bool faulty) {
  DNN(DropoutDescriptor_t) dropout;
  DNN(RNNDescriptor_t) rnn;
  CHECK(DNN(CreateDropoutDescriptor)(&dropout));
  CHECK(DNN(CreateRNNDescriptor)(&rnn));
  CHECK(set_rnn(rnn, dropout));
  if (faulty) CHECK(DNN(DestroyDropoutDescriptor)(dropout));
  CHECK(hidden_size(rnn) - 24);
  if (!faulty) CHECK(DNN(DestroyDropoutDescriptor)(dropout));
  CHECK(DNN(DestroyRNNDescriptor)(rnn));
}

int main(int count, char** words) {
  const struct Case cases[] = {{"leak", leak},
                               {"rare-leak", rare_leak},
                               {"cache", cache},
                               {"early-destroy", early_destroy},
                               {"double-destroy", double_destroy},
                               {"early-dropout", early_dropout},
                               {NULL}};
  return run_case(cases, count, words);
}

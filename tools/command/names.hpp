// The command's words for the library's constants.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "caulk/caulk.h"

namespace caulk::command {

template <class Value>
using Names = std::vector<std::pair<std::string, Value>>;

inline const Names<caulk_backend> kBackends{
    {"cpu", CAULK_BACKEND_CPU}, {"cuda", CAULK_BACKEND_CUDA}, {"hip", CAULK_BACKEND_HIP}};

inline const Names<caulk_dtype> kDtypes{{"fp16", CAULK_F16},      {"bf16", CAULK_BF16},
                                        {"fp32", CAULK_F32},      {"fp64", CAULK_F64},
                                        {"complex64", CAULK_C64}, {"complex128", CAULK_C128}};

inline const Names<caulk_rnn_cell> kCells{
    {"lstm", CAULK_RNN_LSTM}, {"gru", CAULK_RNN_GRU}, {"tanh", CAULK_RNN_TANH}, {"relu", CAULK_RNN_RELU}};

inline const Names<caulk_rnn_direction> kDirections{{"forward", CAULK_RNN_FORWARD},
                                                    {"reverse", CAULK_RNN_REVERSE},
                                                    {"bidirectional", CAULK_RNN_BIDIRECTIONAL}};

inline const Names<caulk_rnn_mode> kModes{
    {"inference", CAULK_RNN_INFERENCE}, {"training", CAULK_RNN_TRAINING}, {"lean", CAULK_RNN_TRAINING_LEAN}};

}  // namespace caulk::command

// Where each weight lies when a network keeps them all in one buffer.
#pragma once

#include "base/device.hpp"
#include "base/status.hpp"
#include "caulk/caulk.h"
#include "ops/rnn/problem.hpp"

namespace caulk::rnn {

int64_t flat_elements(const Network& network);

Status locate(const Network& network, caulk_rnn_flat_layout layout, const caulk_rnn_piece& piece,
              caulk_rnn_extent* extent);

Status point_into(const Network& network, caulk_rnn_flat_layout layout, const void* flat,
                  caulk_rnn_weights* entries, int64_t count);
Status point_into(const Network& network, caulk_rnn_flat_layout layout, void* flat,
                  caulk_rnn_weight_gradients* entries, int64_t count);

struct FlatConversion {
  caulk_rnn_flat_layout from_layout;
  const void* from;
  caulk_rnn_flat_layout to_layout;
  void* to;
  int64_t bytes;
};

Status convert(const Device& device, const Network& network, const FlatConversion& conversion,
               caulk_stream stream);

}  // namespace caulk::rnn

// Layers that run at once. In a stack of one direction, a layer can take a *piece* of a chunk's steps as soon
// as the layer that feeds it has. The pieces on one *diagonal* are swept by one launch:
//
//     layer 2   . . 0 1 2 3        Each number is a piece, and each column a diagonal. Between two diagonals,
//     layer 1   . 0 1 2 3 .        a product hands each piece's output over to the next layer.
//     layer 0   0 1 2 3 . .
//
// The stream's order is all the synchronisation there is, so no layer ever waits inside a kernel for another.
#pragma once

#include <cstdint>

namespace caulk::rnn {

struct Wavefront {
  int64_t layers = 1;  // So many run at once, apart from the last few of the stack.
  int64_t piece_steps = 0;
};

// What one launch of a variant's sweeps takes, with the work that must come between two.
struct SweepTime {
  double step_microseconds, start_microseconds;

  [[nodiscard]] double of_steps(int64_t steps) const {
    return start_microseconds + static_cast<double>(steps) * step_microseconds;
  }
};

struct TimedWavefront : Wavefront {
  double microseconds;
};

// The fastest way to cut `steps` into pieces, where `time` is that of `layers_at_once` of all `layers`.
TimedWavefront best_wavefront(int64_t layers, int64_t layers_at_once, int64_t steps, SweepTime time);

}  // namespace caulk::rnn

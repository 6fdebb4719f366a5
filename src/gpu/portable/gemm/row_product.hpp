// A product whose number of rows is known only at run time, up to a limit: that of the first of the vendor's
// libraries to take it, or else our own. It has no bias or activation, and every pitch is a multiple of
// CAULK_ALIGNMENT. A matrix that starts anywhere else gets a slower algorithm, which the run must ask for.
#pragma once

#include <array>
#include <vector>

#include "gpu/portable/gemm/tiled.hpp"
#include "gpu/vendor/blas.hpp"

namespace caulk::gpu {

class RowProduct {
 public:
  struct Limits {
    gemm::Shape largest;          // its strides are ignored
    int64_t gemm::Shape::* rows;  // the extent that varies: m or k
    int64_t workspace_bytes;
    int rank;                      // of the vendor's proposals; where it has fewer, the first is taken
    bool spares_the_host = false;  // A small product then takes our own kernel, which is quicker to launch.
  };

  struct Strides {
    gemm::Strides a, b, d;
  };

  Status plan(const GpuDevice& device, const Limits& limits);

  [[nodiscard]] Dtype output() const { return limits_.largest.output; }
  [[nodiscard]] bool sums_rows() const { return limits_.rows == &gemm::Shape::k; }

  // The most terms that one addition to D takes, at the largest size.
  [[nodiscard]] int64_t longest_sum() const {
    return ladder_.empty() ? kOverflow : ladder_[0].choice.longest_sum;
  }

  // C, if it is read, is D.
  Status run(int64_t rows, int64_t batch, Strides strides, const gemm::Operands& operands, void* workspace,
             caulk_stream stream) const;

 private:
  struct Choice {
    const Blas* blas = nullptr;  // null for our own product
    Algorithm algorithm{};
    int64_t longest_sum = kOverflow;
  };

  struct Rung {
    int64_t rows;
    Choice choice;
  };

  [[nodiscard]] gemm::Shape dense_shape(int64_t rows) const;
  Status propose(const Blas& blas, const gemm::Shape& shape, int rank, int alignment, Choice* choice) const;
  Status choose(const GpuDevice& device, const gemm::Shape& shape, Choice* choice);
  Status run_piece(const gemm::Job& job, const Choice& planned, void* workspace, caulk_stream stream) const;

  std::array<const Blas*, kMostBlasLibraries> libraries_{};  // those that planning had to open
  TiledProduct tiled_;
  Limits limits_{};
  std::vector<Rung> ladder_;  // descending
};

}  // namespace caulk::gpu

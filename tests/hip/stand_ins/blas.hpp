// What the stand-ins for hipBLASLt and rocBLAS share. They compute on the host, as the real headers say, and
// answer any use that would be unsafe on a GPU with an internal error.
#pragma once

#include <atomic>
#include <cstdint>

#include "caulk/caulk.h"

namespace caulk::test {

struct StandInLedger {
  std::atomic<int> hipblaslt_products, rocblas_products;
  std::atomic<int> live_objects;         // handles and descriptors
  std::atomic<int> calls_until_failure;  // of those that can fail; 0 for never
  std::atomic<void*> last_stream;
  std::atomic<std::int64_t> last_workspace_bytes;

  bool fails_now() {
    if (calls_until_failure == 0) return false;
    return --calls_until_failure == 0;
  }
};

StandInLedger& ledger();

// Column-major, and as stored.
struct HostMatrix {
  caulk_dtype dtype;
  std::int64_t rows, columns, leading_dimension;
  std::int64_t batch_stride = 0;
  const void* data = nullptr;
  bool is_transposed = false;
};

struct HostGemm {
  HostMatrix a, b, c, d;
  std::int64_t batch;
  double alpha, beta;
  HostMatrix bias{};  // one column, if it has data
  double (*activation)(double) = nullptr;

  [[nodiscard]] bool is_consistent() const;
  void run() const;
};

}  // namespace caulk::test

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "hip/stand_ins/blas.hpp"
#include "support/numbers.hpp"

namespace caulk::test {
namespace {

using std::int64_t;

int64_t rows_of(const HostMatrix& m) { return m.is_transposed ? m.columns : m.rows; }
int64_t columns_of(const HostMatrix& m) { return m.is_transposed ? m.rows : m.columns; }

int64_t position(const HostMatrix& m, int64_t index, int64_t row, int64_t column) {
  if (m.is_transposed) std::swap(row, column);
  return index * m.batch_stride + column * m.leading_dimension + row;
}

auto format_of(const HostMatrix& m) { return m.dtype == CAULK_F16 ? kHalfFormat : kBFloat16Format; }

double read(const HostMatrix& m, int64_t index, int64_t row, int64_t column) {
  const int64_t i = position(m, index, row, column);
  if (m.dtype == CAULK_F64) return static_cast<const double*>(m.data)[i];
  if (m.dtype == CAULK_F32) return static_cast<const float*>(m.data)[i];
  return decode16(format_of(m), static_cast<const std::uint16_t*>(m.data)[i]);
}

void write(const HostMatrix& m, int64_t i, double value) {
  void* data = const_cast<void*>(m.data);
  if (m.dtype == CAULK_F64) {
    static_cast<double*>(data)[i] = value;
  } else if (m.dtype == CAULK_F32) {
    static_cast<float*>(data)[i] = static_cast<float>(value);
  } else {
    static_cast<std::uint16_t*>(data)[i] = encode16(format_of(m), value);
  }
}

}  // namespace

StandInLedger& ledger() {
  static StandInLedger one;
  return one;
}

bool HostGemm::is_consistent() const {
  const bool is_in_place = c.data != nullptr && c.data == d.data;
  if (is_in_place && (c.leading_dimension != d.leading_dimension || c.batch_stride != d.batch_stride))
    return false;
  return rows_of(a) == d.rows && columns_of(b) == d.columns && columns_of(a) == rows_of(b) &&
         c.rows == d.rows && c.columns == d.columns && a.dtype == b.dtype && c.dtype == d.dtype &&
         std::ranges::all_of(std::array{a, b, c, d},
                             [](const HostMatrix& m) { return m.leading_dimension >= m.rows; });
}

void HostGemm::run() const {
  const int64_t terms = columns_of(a);
  std::vector<double> left(d.rows * terms);
  std::vector<double> right(terms);
  for (int64_t index = 0; index < batch; ++index) {
    for (int64_t i = 0; i < d.rows * terms; ++i) left[i] = read(a, index, i / terms, i % terms);
    for (int64_t j = 0; j < d.columns; ++j) {
      for (int64_t k = 0; k < terms; ++k) right[k] = read(b, index, k, j);
      for (int64_t i = 0; i < d.rows; ++i) {
        double value = alpha * std::inner_product(right.begin(), right.end(), &left[i * terms], 0.0);
        if (beta != 0) value += beta * read(c, index, i, j);
        if (bias.data != nullptr) value += read(bias, 0, i, 0);
        write(d, position(d, index, i, j), activation != nullptr ? activation(value) : value);
      }
    }
  }
}

}  // namespace caulk::test

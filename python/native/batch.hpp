// A call on batches of matrices. An input is used where it lies if its batch axes fold into one stride, and
// is otherwise copied. Outputs are dense.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "arrays.hpp"

namespace caulk::python {

// caulk/_shapes.py names the cause.
inline void expect(bool holds) {
  if (!holds) throw std::invalid_argument("the arrays' shapes or types do not fit together");
}

// A batch of matrices, with its strides.
struct Matrices {
  void* data;
  std::int64_t rows, columns;
  std::int64_t between, down, across;

  // It is empty unless they are row-major or, if `is_transposed`, column-major.
  [[nodiscard]] std::optional<std::int64_t> pitch(bool is_transposed = false) const {
    if (is_transposed) return Matrices{data, columns, rows, between, across, down}.pitch();
    if ((columns > 1 && across != 1) || (rows > 1 && down < columns)) return std::nullopt;
    return rows > 1 ? down : columns;
  }

  template <class View>
  [[nodiscard]] View view(bool is_transposed = false) const {
    return {data, nullptr, between, is_transposed ? across : down, is_transposed ? down : across};
  }
};

inline bool is_any_strided(const Matrices& m) {
  return (m.rows < 2 || m.down != 0) && (m.columns < 2 || m.across != 0);
}
inline bool is_row_major(const Matrices& m) { return m.pitch().has_value(); }
inline bool is_either_major(const Matrices& m) { return m.pitch() || m.pitch(true); }

class Batch : public Call {
 public:
  using Call::Call;

  // Takes in the batch axes of an array that has `rank` more.
  void broadcast(const Array& array, std::size_t rank) {
    if (array.shape.size() > rank + shape_.size())
      shape_.insert(shape_.begin(), array.shape.size() - rank - shape_.size(), 1);
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      std::int64_t& size = shape_[shape_.size() - 1 - axis];
      if (size == 1) size = array.size(rank + axis);
      expect(array.size(rank + axis) == 1 || array.size(rank + axis) == size);
    }
  }

  [[nodiscard]] std::int64_t count() const {
    return std::reduce(shape_.begin(), shape_.end(), std::int64_t{1}, std::multiplies());
  }

  [[nodiscard]] Shape with(std::initializer_list<std::int64_t> own) const {
    Shape shape = shape_;
    shape.insert(shape.end(), own);
    return shape;
  }

  // The array, broadcast to the batch and to `own`, which is a matrix's shape or a row's.
  Matrices place(const Array& array, std::initializer_list<std::int64_t> own,
                 bool (*fits)(const Matrices&) = is_any_strided) {
    const std::size_t rank = own.size();
    const std::int64_t rows = rank == 2 ? *own.begin() : 1;
    const std::int64_t columns = *std::rbegin(own);
    if (array.data == nullptr || count() == 0)
      return {nullptr, rows, columns, 0, std::max<std::int64_t>(columns, 1), 1};

    Matrices placed{array.data, rows, columns, 0, rank == 2 ? array.stride(1) : 0, array.stride(0)};
    bool folds = true;
    bool is_shared = true;
    for (std::int64_t inside = 1, axis = 0; axis < std::ssize(shape_); inside *= shape_.rbegin()[axis++]) {
      if (inside == 1) placed.between = array.stride(rank + axis);
      folds &= shape_.rbegin()[axis] == 1 || array.stride(rank + axis) == inside * placed.between;
      is_shared &= array.size(rank + axis) == 1;
    }
    if (folds && fits(placed)) return placed;
    // A matrix that the whole batch shares is copied once.
    Shape shape = with(own);
    if (is_shared) std::fill_n(shape.begin(), shape_.size(), 1);
    return place(copy(array, shape), own, fits);
  }

 private:
  Shape shape_;
};

}  // namespace caulk::python

// A record is all that backward needs of one step of one row. No step looks at another's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/dtype.hpp"
#include "base/inline.hpp"
#include "base/sizes.hpp"

namespace caulk::rnn {

// In a network of T, a record has three parts, each with an entry for every padded unit: the encoded slots in
// T, unless the mode is lean; an LSTM's c in Wide<T>; and h in T. Both states are those that the step found.
class RecordLayout {
  template <class Element, class Byte>
  using Like = std::conditional_t<std::is_const_v<Byte>, const Element, Element>;

 public:
  RecordLayout() = default;
  RecordLayout(int64_t slot_bytes, int64_t c_bytes, int64_t h_bytes)
      : c_offset_(static_cast<int32_t>(slot_bytes)),
        h_offset_(static_cast<int32_t>(slot_bytes + c_bytes)),
        bytes_(static_cast<int32_t>(slot_bytes + c_bytes + h_bytes)),
        has_slots_(slot_bytes != 0) {}

  // The slots start the record.
  [[nodiscard]] CAULK_INLINE bool has_slots() const { return has_slots_; }
  [[nodiscard]] CAULK_INLINE int32_t bytes() const { return bytes_; }

  template <class T, class Byte>
  [[nodiscard]] CAULK_INLINE auto* c(Byte* record) const {
    return reinterpret_cast<Like<Wide<T>, Byte>*>(record + c_offset_);
  }
  template <class T, class Byte>
  [[nodiscard]] CAULK_INLINE auto* h(Byte* record) const {
    return reinterpret_cast<Like<T, Byte>*>(record + h_offset_);
  }

  // These three are for code that walks one part of many records.
  [[nodiscard]] CAULK_INLINE int32_t c_offset() const { return c_offset_; }
  [[nodiscard]] CAULK_INLINE int32_t h_offset() const { return h_offset_; }
  template <class Step>
  [[nodiscard]] CAULK_INLINE int32_t state_offset() const {
    return Step::kHasC ? c_offset_ : h_offset_;
  }

  // The one state that Step::slopes_of takes.
  template <class T, class Step>
  using State = std::conditional_t<Step::kHasC, Wide<T>, T>;

  template <class T, class Step>
  [[nodiscard]] CAULK_INLINE const State<T, Step>* state(const std::byte* record) const {
    return reinterpret_cast<const State<T, Step>*>(record + state_offset<Step>());
  }

 private:
  int32_t c_offset_ = 0, h_offset_ = 0, bytes_ = 0;
  bool has_slots_ = false;
};

}  // namespace caulk::rnn

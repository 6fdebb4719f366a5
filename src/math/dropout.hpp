// Dropout as a pure function of seed, offset and position. docs/rnn.md states the same rule for users.
#pragma once

#include <cstdint>

#include "base/inline.hpp"
#include "base/sizes.hpp"
#include "caulk/caulk.h"

namespace caulk {

struct PhiloxWords {
  uint32_t at[4];
};

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
CAULK_INLINE PhiloxWords philox(PhiloxWords counter, uint32_t key0, uint32_t key1) {
  CAULK_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter.at[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter.at[2];
    counter = {{static_cast<uint32_t>(second >> 32) ^ counter.at[1] ^ key0, static_cast<uint32_t>(second),
                static_cast<uint32_t>(first >> 32) ^ counter.at[3] ^ key1, static_cast<uint32_t>(first)}};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

// One layer's mask. Construct it on the device, since it may read the seed from there.
class DropoutMask {
 public:
  static constexpr int kGroup = 4;  // features that share one draw

  // Offset and position together need more than Philox's 128 counter bits, so the offset goes into the key.
  CAULK_INLINE DropoutMask(const caulk_dropout& dropout, int64_t layer)
      : first_step_(dropout.first_step),
        first_row_(dropout.first_row),
        threshold_(static_cast<uint64_t>(dropout.probability * 4294967296.0)),
        row_keys_(dropout.row_keys) {
    const uint64_t seed = dropout.device_seed != nullptr ? *dropout.device_seed : dropout.seed;
    const uint64_t offset = dropout.offset + (dropout.device_offset != nullptr ? *dropout.device_offset : 0);
    const PhiloxWords key = philox({{low(offset), high(offset), low(layer), 0}}, low(seed), high(seed));
    key0_ = key.at[0];
    key1_ = key.at[1];
  }

  // Bit k is set where feature `kGroup * group + k` is kept.
  [[nodiscard]] CAULK_INLINE uint32_t kept(int64_t step, int64_t row, int64_t group) const {
    const uint64_t time = first_step_ + step;
    const uint64_t position = row_keys_ != nullptr ? 0 : first_row_ + row;
    const uint64_t row_key = row_keys_ != nullptr ? row_keys_[row] : 0;
    const PhiloxWords draw = philox({{low(group), low(position), low(time), high(time)}},
                                    key0_ ^ low(row_key), key1_ ^ high(row_key));
    uint32_t bits = 0;
    CAULK_UNROLL
    for (int k = 0; k < kGroup; ++k) {
      if (draw.at[k] >= threshold_) bits |= 1U << k;
    }
    return bits;
  }

  // The same for the 16 features from `16 * index`, at step 0.
  [[nodiscard]] CAULK_INLINE uint16_t kept_of_sixteen(int64_t row, int64_t index) const {
    uint32_t bits = 0;
    for (int i = 0; i < 16 / kGroup; ++i) bits |= kept(0, row, index * (16 / kGroup) + i) << i * kGroup;
    return static_cast<uint16_t>(bits);
  }

 private:
  static CAULK_INLINE uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
  static CAULK_INLINE uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

  uint64_t first_step_, first_row_, threshold_;
  const uint64_t* row_keys_;
  uint32_t key0_, key1_;
};

// Recurrent dropout numbers its layers and directions from here, so that it shares no mask with the other.
inline constexpr int64_t kFirstRecurrentMask = 65536;

// What a kept value is multiplied by.
inline double dropout_scale(double probability) { return probability < 1 ? 1 / (1 - probability) : 0; }

}  // namespace caulk

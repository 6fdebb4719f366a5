// Messages between a crew's blocks, through L2, with no barrier or fence: either would cost a second trip.
//
// Every word is written and read whole, and carries in its lowest bit a tag that says whose turn it is from.
// A receiver reads until the tag is right. Message n lies in buffer n % 2, and the tag flips each time that a
// buffer is used again, so the word of message n - 2 is never mistaken for it. A word is overwritten only by
// a thread that has received, at first or second hand, something sent after every read of it.
//
// All those accesses are relaxed ones at the GPU's scope, which PTX promises to be whole and not to race.
#pragma once

#include "gpu/nvidia/rnn/arithmetic.cuh"
#include "gpu/nvidia/rnn/grid/kernels.hpp"

namespace caulk::gpu::nvidia::grid {

// Where a thread's cell lies in a tile, and its unit among all of the crew's.
CAULK_DEVICE int cell_row() { return static_cast<int>(threadIdx.x / kBlockUnits); }
CAULK_DEVICE int cell_unit() { return static_cast<int>(threadIdx.x % kBlockUnits); }
CAULK_DEVICE int crew_unit() {
  return static_cast<int>(blockIdx.x * kBlockUnits + threadIdx.x % kBlockUnits);
}

// A crew takes the tiles of one turn in order, and then those of the next.
struct Place {
  int turn, tile;
};

// Counts the tries of one wait. All of a crew runs at once, so a word fails to come only if something else
// writes to the workspace. After some tens of seconds the launch then fails, rather than hang.
class Patience {
 public:
  CAULK_DEVICE void spend() {
    if (++tries_ == 1 << 26) __trap();
  }

 private:
  int tries_ = 0;
};

// One turn's message for one tile.
struct Message {
  std::byte* bytes;
  uint32_t tag;

  CAULK_DEVICE bool lacks(uint32_t word) const { return ((word ^ tag) & 1) != 0; }
  CAULK_DEVICE uint32_t tagged(uint32_t word) const { return untagged(word) | tag; }
  CAULK_DEVICE ptx::WideWord tagged(ptx::WideWord word) const { return (word & ~ptx::WideWord{1}) | tag; }
  static CAULK_DEVICE uint32_t untagged(uint32_t word) { return word & ~1U; }
};

// One crew's slice of the batch, and its messages.
class Job {
 public:
  template <class Sweep>
  CAULK_DEVICE Job(const Params<Sweep>& p, Limits limits)
      : first_row(p.jobs[blockIdx.y].first_row),
        rows(in_register(p.jobs[blockIdx.y].rows)),
        steps(in_register(static_cast<int>(p.sweeps[p.jobs[blockIdx.y].sweep].time.steps))),
        most_tiles_(limits.tiles),
        message_bytes_(in_register(p.crew.message_bytes())),
        first_byte_(in_register(p.crew.tile_bytes() * ceil_div(p.slice_rows, kTileRows) * blockIdx.y)),
        exchange_(p.exchange) {}

  CAULK_DEVICE bool has_tile(int tile) const { return tile < most_tiles_ && rows_from(tile) > 0; }
  CAULK_DEVICE int rows_from(int tile) const { return rows - tile * kTileRows; }
  CAULK_DEVICE bool has_cell(int tile) const { return tile < most_tiles_ && cell_row() < rows_from(tile); }
  CAULK_DEVICE bool warp_has_a_cell(int tile) const { return (cell_row() & ~1) < rows_from(tile); }
  CAULK_DEVICE uint32_t row(int tile) const { return first_row + tile * kTileRows + cell_row(); }

  CAULK_DEVICE Place after(Place place) const {
    return has_tile(place.tile + 1) ? Place{place.turn, place.tile + 1} : Place{place.turn + 1, 0};
  }

  // `offset` is the thread's own place in it.
  CAULK_DEVICE Message message(Place place, uint32_t offset) const {
    return {exchange_ + (first_byte_ + (2 * place.tile + (place.turn & 1)) * message_bytes_ + offset),
            static_cast<uint32_t>(~place.turn >> 1 & 1)};
  }

  const int first_row, rows, steps;

 private:
  const int most_tiles_;  // The compiler knows it.
  const uint32_t message_bytes_, first_byte_;
  std::byte* const exchange_;
};

// forward.cuh says why a large initial h takes two turns. A ReLU's h has no bound to tell a large one by.
constexpr bool may_take_two_turns(Precision precision, CellKind cell) {
  return is_16_bit(precision) && cell != CellKind::kRelu;
}
CAULK_DEVICE bool is_too_large_to_round(float h) { return fabsf(h) > 8 && fabsf(h) < INFINITY; }

// Lets a crew agree, once a launch, on whether any of its threads holds some condition.
class Vote {
 public:
  template <class Sweep>
  CAULK_DEVICE explicit Vote(const Params<Sweep>& p)
      : words_(p.votes + blockIdx.y * p.crew.blocks), blocks_(p.crew.blocks) {}

  // Both are by the whole block. A word is zero until its block has voted.
  CAULK_DEVICE void cast(bool holds) const {
    const bool any_holds = __syncthreads_or(holds) != 0;
    ptx::post_if(threadIdx.x == 0, words_ + blockIdx.x, any_holds ? kYes : kNo);
  }

  CAULK_DEVICE bool any_holds() const {
    bool holds = false;
    for (int block = static_cast<int>(threadIdx.x); block < blocks_; block += kThreads) {
      uint32_t word = 0;
      for (Patience patience; word == 0; patience.spend()) ptx::poll_if(true, words_ + block, word);
      holds |= word == kYes;
    }
    // The second test tells the compiler that the answer is uniform, which frees registers.
    return any_in_wave(__syncthreads_or(holds) != 0);
  }

 private:
  static constexpr uint32_t kNo = 1, kYes = 2;

  uint32_t* const words_;
  const int blocks_;
};

// An operand is [K tile][row][4] words of 16 bytes.
CAULK_DEVICE int operand_offset(int word, int row) {
  return (word / 4 * kTileRows + row) * 64 + word % 4 * 16;
}

// The first 16-bit term of a word goes to the nearest finite value whose lowest bit is free. In fp32 no
// product reads that bit.
template <class Arithmetic>
CAULK_DEVICE auto sent_term(float value, bool starts_a_word) {
  auto term = Arithmetic::factor(value);
  if constexpr (Arithmetic::kIs16Bit) {
    constexpr float kLargest = std::is_same_v<decltype(term), Half> ? 0x1.FFCp15F : 0x1.FEp127F;
    const int taken = starts_a_word ? term.bits & 1 : 0;
    term.bits += fminf(fabsf(value), kLargest) > fabsf(widen(term)) ? taken : -taken;
  }
  return term;
}

// Sends kCount terms for each of a block's cells. A warp gathers its two rows' into words.
template <class Arithmetic, int kCount>
class Outbox {
  using T = typename Arithmetic::T;
  static constexpr int kWordTerms = 16 / sizeof(T);
  static constexpr int kRowWords = kCount * kBlockUnits / kWordTerms;

 public:
  struct Shared {
    ptx::WideWord words[kTileRows][kRowWords];
  };

  CAULK_DEVICE Outbox(Shared& shared, const Crew& crew) : row_(shared.words[cell_row()]) {
    const int part_words = crew.owners * kRowWords / kCount;
    const int word = static_cast<int>(blockIdx.x) * kRowWords + cell_unit();
    const bool sends = static_cast<int>(blockIdx.x) < crew.owners && cell_unit() < kRowWords;
    offset_ = in_register(sends ? word / part_words * crew.operand_bytes() +
                                      operand_offset(word % part_words, cell_row())
                                : -1);
  }

  // By the whole warp.
  CAULK_DEVICE void send(const Job& job, Place place, const float* terms) {
    const Message message = job.message(place, offset_);
    sync_wave();
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i)
      reinterpret_cast<T*>(row_)[i * kBlockUnits + cell_unit()] = rounded(terms[i]);
    sync_wave();
    const ptx::WideWord word = message.tagged(row_[threadIdx.x % kBlockUnits % kRowWords]);
    ptx::post_if(job.has_cell(place.tile) && offset_ >= 0, message.bytes, word);
  }

  // What `send` loses of a term to the tag. That is a power of two, and so can itself be sent whole.
  static CAULK_DEVICE float lost_part(float term) {
    const float whole = widen(Arithmetic::factor(term));
    const float sent = widen(rounded(term));
    return fabsf(whole - sent) > 0 ? whole - sent : 0;
  }

 private:
  static CAULK_DEVICE T rounded(float value) {
    return sent_term<Arithmetic>(value, threadIdx.x % kWordTerms == 0);
  }

  ptx::WideWord* const row_;
  int offset_;  // negative in a thread that sends nothing
};

// Adds up the products of a crew's parts: each of kParts neighbouring blocks has a share of every one's
// result.
template <int kParts>
class Shares {
 public:
  CAULK_DEVICE explicit Shares(const Crew& crew)
      : inbox_(
            in_register(kParts * crew.operand_bytes() + blockIdx.x * kParts * kShareBytes + 4 * threadIdx.x)),
        to_first_(in_register(inbox_ - blockIdx.x % kParts * (kParts - 1) * kShareBytes)) {}

  CAULK_DEVICE void send(const Job& job, Place place, const Pack<float, kParts>& shares) {
    if constexpr (kParts == 1) {
      whole_ = shares.at[0];
    } else {
      const Message message = job.message(place, to_first_);
      CAULK_UNROLL
      for (int i = 0; i < kParts; ++i) {
        ptx::post_if(job.has_cell(place.tile), message.bytes + i * kParts * kShareBytes,
                     message.tagged(__float_as_uint(shares.at[i])));
      }
    }
  }

  // A first look at a message, which need not be waited for until it is received.
  CAULK_DEVICE void request(const Job& job, Place place, bool may_be_sent) {
    const Message message = job.message(place, inbox_);
    const bool has_cell = job.has_cell(place.tile);
    CAULK_UNROLL
    for (int i = 0; i < kParts && kParts > 1; ++i) {
      words_[i] = message.tag ^ (has_cell ? 1 : 0);
      ptx::poll_if(has_cell && may_be_sent, message.bytes + i * kShareBytes, words_[i]);
    }
  }

  CAULK_DEVICE float receive(const Job& job, Place place) {
    if constexpr (kParts == 1)
      return whole_;
    else
      return collect(job.message(place, inbox_));
  }

 private:
  CAULK_DEVICE bool is_late(const Message& message) const {
    uint32_t differences = 0;
    CAULK_UNROLL
    for (const uint32_t word : words_) differences |= word ^ message.tag;
    return any_in_wave((differences & 1) != 0);
  }

  CAULK_DEVICE float collect(const Message& message) {
    for (Patience patience; is_late(message); patience.spend()) {
      CAULK_UNROLL
      for (int i = 0; i < kParts; ++i)
        ptx::poll_if(message.lacks(words_[i]), message.bytes + i * kShareBytes, words_[i]);
    }
    float sum = 0;
    CAULK_UNROLL
    for (const uint32_t word : words_) sum += __uint_as_float(Message::untagged(word));
    return sum;
  }

  // Shares are [receiver][sender among its neighbours][thread].
  const uint32_t inbox_, to_first_;
  uint32_t words_[kParts];
  float whole_ = 0;
};

}  // namespace caulk::gpu::nvidia::grid

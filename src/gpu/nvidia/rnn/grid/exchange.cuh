// Messages between a crew's blocks, through L2, with no barrier or fence: either would cost a second trip.
//
// Every word is written and read whole, and carries in its lowest bit a tag that says whose turn it is from.
// A receiver reads until the tag is right. Message n lies in buffer n % 2, and the tag flips each time that a
// buffer is used again, so the word of message n - 2 is never mistaken for it. A word is overwritten only by
// a thread that has received, at first or second hand, something sent after every read of it.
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

// One turn's message for one tile.
struct Message {
  std::byte* bytes;
  uint32_t tag;

  CAULK_DEVICE bool lacks(uint32_t word) const { return ((word ^ tag) & 1) != 0; }
  CAULK_DEVICE uint32_t tagged(uint32_t word) const { return untagged(word) | tag; }
  CAULK_DEVICE ptx::WideWord tagged(ptx::WideWord word) const {
    return {(word.low & ~uint64_t{1}) | tag, word.high};
  }
  static CAULK_DEVICE uint32_t untagged(uint32_t word) { return word & ~1U; }
};

// One crew's slice of the batch, and its messages.
class Job {
 public:
  template <class Sweep>
  CAULK_DEVICE explicit Job(const Params<Sweep>& p)
      : direction(p.jobs[blockIdx.y].direction),
        first_row(p.jobs[blockIdx.y].first_row),
        rows(p.jobs[blockIdx.y].rows),
        message_bytes_(p.crew.message_bytes()),
        exchange_(p.exchange +
                  int64_t{p.crew.tile_bytes()} * ceil_div(p.slice_rows, kTileRows) * blockIdx.y) {}

  CAULK_DEVICE bool has_tile(int tile) const { return rows_from(tile) > 0; }
  CAULK_DEVICE int rows_from(int tile) const { return rows - tile * kTileRows; }
  CAULK_DEVICE bool has_cell(int tile) const { return cell_row() < rows_from(tile); }
  CAULK_DEVICE uint32_t row(int tile) const { return first_row + tile * kTileRows + cell_row(); }

  CAULK_DEVICE Message message(uint32_t turn, int tile) const {
    return {exchange_ + (2 * tile + turn % 2) * message_bytes_, ~turn >> 1 & 1};
  }

  const int direction, first_row, rows;

 private:
  const int message_bytes_;
  std::byte* const exchange_;
};

// In shared memory: whether recurrent dropout keeps each thread's cell of each tile.
struct KeptCells {
  static_assert(kMostTiles <= 8);
  std::uint8_t bits[kThreads];

  CAULK_DEVICE void find(const rnn::KeptUnits& kept, const Job& job) {
    uint32_t found = 0;
    for (int tile = 0; job.has_cell(tile); ++tile)
      found |= (kept.keeps(job.row(tile), crew_unit()) ? 1U : 0U) << tile;
    bits[threadIdx.x] = found;
  }

  [[nodiscard]] CAULK_DEVICE bool keeps(int tile) const { return (bits[threadIdx.x] >> tile & 1) != 0; }
  [[nodiscard]] CAULK_DEVICE float factor(const rnn::KeptUnits& kept, int tile) const {
    return kept.factor_if<float>(keeps(tile));
  }
};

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
      while (word == 0) ptx::poll_if(true, words_ + block, word);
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
  CAULK_DEVICE void send(const Message& message, bool has_cell, const float* terms) {
    sync_wave();
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i)
      reinterpret_cast<T*>(row_)[i * kBlockUnits + cell_unit()] = rounded(terms[i]);
    sync_wave();
    const ptx::WideWord word = message.tagged(row_[threadIdx.x % kBlockUnits % kRowWords]);
    ptx::post_if(has_cell && offset_ >= 0, message.bytes + offset_, word);
  }

  // What `send` loses of a term to the tag. That is a power of two, and so can itself be sent whole.
  static CAULK_DEVICE float lost_part(float term) {
    const float whole = widen(Arithmetic::factor(term));
    const float sent = widen(rounded(term));
    return fabsf(whole - sent) > 0 ? whole - sent : 0;
  }

 private:
  static constexpr float kLargest = std::is_same_v<T, Half> ? 0x1.FFCp15F : 0x1.FEp127F;

  // The first 16-bit term of a word goes to the nearest finite value whose lowest bit is free. In fp32 no
  // product reads that bit.
  static CAULK_DEVICE T rounded(float value) {
    T term = Arithmetic::factor(value);
    if constexpr (Arithmetic::kIs16Bit) {
      const int taken = threadIdx.x % kWordTerms == 0 ? term.bits & 1 : 0;
      term.bits += fminf(fabsf(value), kLargest) > fabsf(widen(term)) ? taken : -taken;
    }
    return term;
  }

  ptx::WideWord* const row_;
  int offset_;  // negative in a thread that sends nothing
};

// Adds up the products of a crew's parts: each of kParts neighbouring blocks has a share of every one's
// result.
template <int kParts>
class Shares {
  static constexpr int kShareBytes = 4 * kThreads;

 public:
  CAULK_DEVICE explicit Shares(const Crew& crew) : offset_(kParts * crew.operand_bytes() + 4 * threadIdx.x) {}

  CAULK_DEVICE void send(const Message& message, bool has_cell, const Pack<float, kParts>& shares) {
    if constexpr (kParts == 1) {
      whole_ = shares.at[0];
    } else {
      const unsigned sender = blockIdx.x % kParts;
      std::byte* const first = place(message, blockIdx.x - sender, sender);
      CAULK_UNROLL
      for (int i = 0; i < kParts; ++i) {
        ptx::post_if(has_cell, first + i * kParts * kShareBytes,
                     message.tagged(__float_as_uint(shares.at[i])));
      }
    }
  }

  // A first look at a message, which need not be waited for until it is received.
  CAULK_DEVICE void request(const Message& message, bool has_cell, bool may_be_sent) {
    CAULK_UNROLL
    for (int i = 0; i < kParts && kParts > 1; ++i) {
      words_[i] = message.tag ^ (has_cell ? 1 : 0);
      ptx::poll_if(has_cell && may_be_sent, place(message, blockIdx.x, 0) + i * kShareBytes, words_[i]);
    }
  }

  CAULK_DEVICE float receive(const Message& message) {
    if constexpr (kParts == 1)
      return whole_;
    else
      return collect(message);
  }

 private:
  CAULK_DEVICE bool is_late(const Message& message) const {
    bool late = false;
    CAULK_UNROLL
    for (const uint32_t word : words_) late |= message.lacks(word);
    return any_in_wave(late);
  }

  CAULK_DEVICE float collect(const Message& message) {
    while (is_late(message)) {
      CAULK_UNROLL
      for (int i = 0; i < kParts; ++i)
        ptx::poll_if(message.lacks(words_[i]), place(message, blockIdx.x, 0) + i * kShareBytes, words_[i]);
    }
    float sum = 0;
    CAULK_UNROLL
    for (const uint32_t word : words_) sum += __uint_as_float(Message::untagged(word));
    return sum;
  }

  CAULK_DEVICE std::byte* place(const Message& message, unsigned receiver, unsigned sender) const {
    return message.bytes + (offset_ + (receiver * kParts + sender) * kShareBytes);
  }

  const int offset_;
  uint32_t words_[kParts];
  float whole_ = 0;
};

}  // namespace caulk::gpu::nvidia::grid

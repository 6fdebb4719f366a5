#include "ops/search.hpp"

#include <chrono>
#include <cstring>
#include <random>

namespace caulk {
namespace {

template <class Bits>
std::vector<std::byte> draw_numbers(int fraction_bits) {
  constexpr int kCount = 1021;  // a prime, so that the rows of a matrix differ
  constexpr int kSignBit = 8 * sizeof(Bits) - 1;
  const uint64_t exponent_bias = (uint64_t{1} << (kSignBit - fraction_bits - 1)) - 1;
  const uint64_t sign_and_fraction = uint64_t{1} << kSignBit | ((uint64_t{1} << fraction_bits) - 1);
  std::mt19937_64 random;
  std::vector<std::byte> bytes(kCount * sizeof(Bits));
  for (int i = 0; i < kCount; ++i) {
    const auto bits =
        static_cast<Bits>((random() & sign_and_fraction) | (exponent_bias - 5) << fraction_bits);
    std::memcpy(&bytes[i * sizeof(Bits)], &bits, sizeof(Bits));
  }
  return bytes;
}

std::vector<std::byte> draw_numbers(Dtype dtype) {
  switch (dtype) {
    case Dtype::kF16: return draw_numbers<std::uint16_t>(10);
    case Dtype::kBF16: return draw_numbers<std::uint16_t>(7);
    case Dtype::kF64: return draw_numbers<uint64_t>(52);
    case Dtype::kF32: break;
  }
  return draw_numbers<uint32_t>(23);
}

}  // namespace

Status fill_with_numbers(const Device& device, Dtype dtype, void* memory, int64_t bytes,
                         caulk_stream stream) {
  const std::vector<std::byte> numbers = draw_numbers(dtype);
  int64_t filled = std::min(std::ssize(numbers), bytes);
  CAULK_TRY(device.copy(memory, numbers.data(), filled, stream));
  CAULK_TRY(device.wait(stream));
  while (filled < bytes) {
    const int64_t more = std::min(filled, bytes - filled);
    CAULK_TRY(device.copy(static_cast<std::byte*>(memory) + filled, memory, more, stream));
    filled += more;
  }
  return device.wait(stream);
}

Status measure(const Device& device, caulk_stream stream, const std::function<Status()>& run,
               double* microseconds) {
  constexpr double kSampleMicroseconds = 1e3;  // hides the wait at the end of a sample
  constexpr double kEnoughMicroseconds = 2e5;  // a slow candidate gets fewer samples
  constexpr std::size_t kSamples = 7;
  const auto sample = [&](int repeats, double* each) -> Status {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) CAULK_TRY(run());
    CAULK_TRY(device.wait(stream));
    *each =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / repeats;
    return {};
  };
  double latest = 0;
  CAULK_TRY(sample(1, &latest));  // loads the vendor's kernels
  std::vector<double> samples;
  for (double spent = 0; samples.size() < kSamples && spent < kEnoughMicroseconds;) {
    const int repeats = static_cast<int>(std::clamp(kSampleMicroseconds / latest, 1.0, 200.0));
    CAULK_TRY(sample(repeats, &latest));
    samples.push_back(latest);
    spent += latest * repeats;
  }
  std::ranges::sort(samples);
  *microseconds = samples[(samples.size() - 1) / 2];
  return {};
}

}  // namespace caulk

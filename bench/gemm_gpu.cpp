// GEMM on the GPU, beside cuBLASLt called directly: time on the device, and time on the host.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "cublaslt_gemm.hpp"
#include "timing.hpp"

namespace caulk::bench {
namespace {

using Size = std::array<int64_t, 3>;

const std::map<std::string, caulk_dtype> kTypes{
    {"fp16", CAULK_F16}, {"bf16", CAULK_BF16}, {"tf32", CAULK_F32}, {"fp32", CAULK_F32}, {"fp64", CAULK_F64}};

caulk_gemm_desc describe(Size size, const std::string& type, const std::string& transposes) {
  const auto [m, n, k] = size;
  const bool flips_a = transposes[0] == 'T';
  const bool flips_b = transposes[1] == 'T';
  return {.m = m,
          .n = n,
          .k = k,
          .batch = 1,
          .transpose_a = flips_a ? CAULK_TRANSPOSE : CAULK_NO_TRANSPOSE,
          .transpose_b = flips_b ? CAULK_TRANSPOSE : CAULK_NO_TRANSPOSE,
          .math = type == "tf32" ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
          .a = {flips_a ? m : k, 0, kTypes.at(type)},
          .b = {flips_b ? k : n},
          .d = {n}};
}

// Both sides of one problem, on the same arrays.
class Contest {
 public:
  Contest(const Context& context, const caulk_gemm_desc& desc)
      : context_(context),
        desc_(desc),
        plan_(context, desc),
        peer_(context, desc),
        workspace_(context, plan_.info().workspace_bytes),
        a_(context, desc.a.dtype, desc.m * desc.k),
        b_(context, desc.a.dtype, desc.k * desc.n),
        d_(context, desc.a.dtype, desc.m * desc.n) {
    a_.randomise(1, 1);
    b_.randomise(2, 1);
  }

  [[nodiscard]] Work ours() const {
    return [this](cudaStream_t stream) {
      plan_.run({.stream = stream,
                 .alpha = 1,
                 .a = a_.data(),
                 .b = b_.data(),
                 .d = d_.data(),
                 .workspace = workspace_.data(),
                 .workspace_bytes = workspace_.bytes()});
    };
  }
  [[nodiscard]] Work theirs() const {
    return [this](cudaStream_t stream) { peer_.run(a_.data(), b_.data(), d_.data(), stream); };
  }

  [[nodiscard]] bool agree(const Timer& timer) const {
    const Array expected(context_, desc_.a.dtype, d_.elements());
    timer.run([&](cudaStream_t stream) { peer_.run(a_.data(), b_.data(), expected.data(), stream); });
    timer.run(ours());
    const bool is_coarse = bytes_of(desc_.a.dtype) == 2 || desc_.math == CAULK_MATH_ALLOW_TF32;
    return d_.relative_error(context_, expected) < (is_coarse ? 1e-2 : 1e-5);
  }

  [[nodiscard]] std::array<double, 2> device_microseconds(const Timer& timer) const {
    return timer.side_by_side(std::array{ours(), theirs()}, 15);
  }

  [[nodiscard]] bool peer_rounds_partial_sums() const {
    return peer_.sums_in_the_output() && bytes_of(desc_.a.dtype) == 2;
  }

  // Of queueing one call: the median over bursts that are too short to fill the stream's queue.
  [[nodiscard]] std::array<double, 2> host_microseconds(const Timer& timer) const {
    constexpr int kBurst = 100;
    constexpr int kBursts = 101;
    const std::array works{ours(), theirs()};
    std::array<std::vector<double>, 2> samples;
    for (int turn = 0; turn < 2 * kBursts; ++turn) {
      timer.run([&](cudaStream_t stream) {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < kBurst; ++i) works[turn % 2](stream);
        const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
        samples[turn % 2].push_back(spent.count() / kBurst);
      });
    }
    return {median(samples[0]), median(samples[1])};
  }

 private:
  const Context& context_;
  caulk_gemm_desc desc_;
  GemmPlan plan_;
  CublasLtGemm peer_;
  Buffer workspace_;
  Array a_, b_, d_;
};

struct Options {
  std::vector<Size> sizes{
      {1024, 1024, 1024}, {1500, 1500, 1500}, {2048, 2048, 2048}, {4096, 4096, 4096}, {8192, 8192, 8192}};
  std::vector<std::string> types{"fp16", "bf16", "tf32", "fp32", "fp64"};
  std::vector<std::string> layouts{"NN", "NT"};
  bool searches = false;
};

void print_search(const Context& context, const caulk_gemm_desc& desc) {
  const Buffer scratch(context, search_bytes(context, desc));
  for (const caulk_candidate& candidate : search(context, desc, scratch.data(), scratch.bytes())) {
    std::printf("%26s %10.1f us, %ld bytes\n", candidate.variant, candidate.microseconds,
                candidate.workspace_bytes);
  }
}

int run(const Options& options) {
  const Context context(CAULK_BACKEND_CUDA);
  const Timer timer;
  bool agree = true;
  std::printf("%s, cuBLASLt %zu\n", context.device_name().c_str(), cublasLtGetVersion());
  std::printf("    m     n     k type op    caulk us  cuBLASLt us   ratio  TFLOP/s\n");
  for (const std::string& type : options.types) {
    for (const Size& size : options.sizes) {
      for (const std::string& layout : options.layouts) {
        const caulk_gemm_desc desc = describe(size, type, layout);
        const Contest contest(context, desc);
        const bool is_right = contest.agree(timer);
        const auto [ours, theirs] = contest.device_microseconds(timer);
        std::printf("%5ld %5ld %5ld %s %s %11.1f %12.1f %7.3f %8.1f %s\n", desc.m, desc.n, desc.k,
                    type.c_str(), layout.c_str(), ours, theirs, ours / theirs,
                    2e-6 * desc.m * desc.n * desc.k / ours, is_right ? "" : "WRONG");
        if (contest.peer_rounds_partial_sums())
          std::printf("%26s\n", "(cuBLASLt rounds partial sums to 16 bits)");
        if (options.searches) print_search(context, desc);
        std::fflush(stdout);
        agree = agree && is_right;
      }
    }
  }
  for (const std::string& type : options.types) {
    const auto [ours, theirs] =
        Contest(context, describe({128, 128, 128}, type, "NT")).host_microseconds(timer);
    std::printf("host time of a call, %s: %.2f us, and %.2f for cuBLASLt: %+.2f\n", type.c_str(), ours,
                theirs, ours - theirs);
  }
  return agree ? 0 : 1;
}

}  // namespace
}  // namespace caulk::bench

int main(int argc, char** argv) try {
  using namespace caulk::bench;
  Options options;
  CLI::App app(
      "Times a row-major product beside cuBLASLt called directly, and fails if their results differ.");
  app.add_option("--shape", options.sizes, "m n k; may be repeated")->check(CLI::PositiveNumber);
  app.add_option("--type", options.types, "By default all")->check(CLI::IsMember(kTypes));
  app.add_option("--transposes", options.layouts, "Of A and B; by default NN and NT")
      ->check(CLI::IsMember({"NN", "NT", "TN", "TT"}));
  app.add_flag("--search", options.searches, "Also list what a search finds");
  CLI11_PARSE(app, argc, argv);
  return run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}

// GEMM on one core, beside OpenBLAS.
#include <cblas.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "caulk/caulk.hpp"

namespace {

using Size = std::array<int, 3>;
using Work = std::function<void()>;

double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The least time of each. They take turns, so that a busy neighbour slows both.
std::array<double, 2> race(const std::array<Work, 2>& works) {
  constexpr double kSeconds = 1.5;
  std::array<double, 2> least{INFINITY, INFINITY};
  double spent = 0;
  for (int turn = 0; turn < 8 || spent < kSeconds; ++turn) {
    const double seconds = seconds_of(works[turn % 2]);
    least[turn % 2] = std::min(least[turn % 2], seconds);
    spent += seconds;
  }
  return least;
}

// On a cache line, as frameworks' arrays are.
template <class Real>
struct Matrix {
  Matrix(const caulk::Context& context, int rows, int columns)
      : buffer(context, std::int64_t{rows} * columns * sizeof(Real)),
        values(static_cast<Real*>(buffer.data()), buffer.bytes() / sizeof(Real)) {
    static std::mt19937 random;
    std::ranges::generate(values, [] { return std::uniform_real_distribution<Real>(-1, 1)(random); });
  }

  caulk::Buffer buffer;
  std::span<Real> values;
};

// Returns whether the two results agree.
template <class Real, auto kPeer>
bool compare(const caulk::Context& context, const char* variant, Size size, const std::string& transposes) {
  const auto [m, n, k] = size;
  const bool flips_a = transposes[0] == 'T';
  const bool flips_b = transposes[1] == 'T';
  const Matrix<Real> a(context, m, k);
  const Matrix<Real> b(context, k, n);
  const Matrix<Real> ours(context, m, n);
  const Matrix<Real> theirs(context, m, n);
  const caulk_gemm_desc desc{.m = m,
                             .n = n,
                             .k = k,
                             .batch = 1,
                             .transpose_a = flips_a ? CAULK_TRANSPOSE : CAULK_NO_TRANSPOSE,
                             .transpose_b = flips_b ? CAULK_TRANSPOSE : CAULK_NO_TRANSPOSE,
                             .a = {flips_a ? m : k, 0, sizeof(Real) == 4 ? CAULK_F32 : CAULK_F64},
                             .b = {flips_b ? k : n},
                             .d = {n},
                             .variant = variant};
  const caulk::GemmPlan plan(context, desc);
  const caulk::Buffer workspace(context, plan.info().workspace_bytes);
  const Work run_ours = [&] {
    plan.run({.alpha = 1,
              .a = a.values.data(),
              .b = b.values.data(),
              .d = ours.values.data(),
              .workspace = workspace.data(),
              .workspace_bytes = workspace.bytes()});
  };
  const Work run_theirs = [&] {
    kPeer(CblasRowMajor, flips_a ? CblasTrans : CblasNoTrans, flips_b ? CblasTrans : CblasNoTrans, desc.m,
          desc.n, desc.k, 1, a.values.data(), desc.a.leading_dimension, b.values.data(),
          desc.b.leading_dimension, 0, theirs.values.data(), desc.n);
  };
  const auto [our_seconds, their_seconds] = race({run_ours, run_theirs});
  const bool agree = std::ranges::equal(ours.values, theirs.values, [&](Real x, Real y) {
    return std::abs(x - y) <= 4 * desc.k * std::numeric_limits<Real>::epsilon();
  });
  const double work = 2e-9 * m * n * k;
  std::printf("%5d %5d %5d  %s  %-8s %9.1f %9.1f %6.0f%% %12ld %s\n", m, n, k, transposes.c_str(),
              plan.info().variant, work / our_seconds, work / their_seconds,
              100 * their_seconds / our_seconds, workspace.bytes() / 1024, agree ? "" : "WRONG");
  std::fflush(stdout);
  return agree;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<Size> sizes;
  for (const int order : {256, 300, 384, 512, 777, 1024, 2048, 4096}) sizes.push_back({order, order, order});
  std::vector<std::string> layouts{"NN", "NT", "TN", "TT"};
  std::string variant;
  bool is_double = false;
  CLI::App app("Times a row-major product on one core beside OpenBLAS, and fails if their results differ.");
  app.add_option("--shape", sizes, "m n k; may be repeated")->check(CLI::PositiveNumber);
  app.add_option("--transposes", layouts, "Of A and B; by default all four")
      ->check(CLI::IsMember(std::vector(layouts)));
  app.add_option("--variant", variant, "By default the plan's own choice");
  app.add_flag("--fp64", is_double, "In place of fp32");
  CLI11_PARSE(app, argc, argv);

  openblas_set_num_threads(1);
  const caulk::Context context;
  std::printf("%s, with its kernels for %s\n", openblas_get_config(), openblas_get_corename());
  std::printf("    m     n     k  op  variant    GFLOP/s  OpenBLAS   ratio workspace KB\n");
  const auto run = is_double ? compare<double, cblas_dgemm> : compare<float, cblas_sgemm>;
  bool agree = true;
  for (const Size& size : sizes) {
    for (const std::string& layout : layouts)
      agree = run(context, variant.empty() ? nullptr : variant.c_str(), size, layout) && agree;
  }
  return agree ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}

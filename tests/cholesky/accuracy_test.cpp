// Every matrix's residual, on every variant, for good, ill-conditioned, badly scaled and low-rank input.
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <string>

#include "support/cholesky_rig.hpp"
#include "support/numbers.hpp"

namespace caulk::test {
namespace {

class CholeskyAccuracy : public CholeskyTest {};

// The CPU works another way on a batch that does not fill its vectors.
TEST_P(CholeskyAccuracy, EveryOrderUpTo70) {
  for (int64_t n = 0; n <= 70; ++n) {
    for (const caulk_dtype dtype : kScalars) {
      if (is_slow() && dtype != kScalars[n % 2] && dtype != kScalars[n % 4]) continue;
      check({.dtype = dtype, .n = n, .batch = is_slow() && n > 20 ? 4 : 21, .right_sides = 1});
      if (!is_slow())
        check({.dtype = dtype, .n = n, .batch = 1, .input = Storage::kColumnMajor, .is_in_place = true});
    }
  }
}

TEST_P(CholeskyAccuracy, LargerOrdersAroundEachTile) {
  for (const int64_t tile : {80, 96, 128, 256}) {
    for (const int64_t n : {tile - 1, tile, tile + 1}) {
      if (is_slow() && n != 97) continue;
      for (const caulk_dtype dtype : kScalars)
        check({.dtype = dtype, .n = n, .batch = n < 90 ? 9 : 4, .right_sides = n % 3});
    }
  }
  if (!is_slow())
    check({.n = 1030, .batch = 2, .right_sides = 1, .options = CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE});
}

// Past two tiles, updates may be on tensor cores, which load whole vectors where the matrices allow it.
TEST_P(CholeskyAccuracy, LargeOrdersInEachOrientationAndAlignment) {
  for (const int64_t n : {68, 128, 164, 165}) {
    for (const caulk_dtype dtype : {CAULK_F32, CAULK_F64}) {
      for (const Storage storage : {Storage::kRowMajor, Storage::kColumnMajor})
        check({.dtype = dtype, .n = n, .batch = is_slow() ? 1 : 200, .input = storage, .is_in_place = true});
    }
  }
}

TEST_P(CholeskyAccuracy, AnyOptions) {
  std::mt19937_64 random(GetParam().device);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int count = is_slow() ? 60 : 400; count > 0 && !HasFailure();) {
    const CholeskyCase c{.dtype = kScalars[below(4)],
                         .n = below(below(2) == 0 ? 35 : 100),
                         .batch = below(below(3) == 0 && !is_slow() ? 40 : 6),
                         .right_sides = below(below(4) == 0 && !is_slow() ? 36 : 7),
                         .triangle = static_cast<caulk_triangle>(below(2)),
                         .options = static_cast<caulk_cholesky_options>(below(8)),
                         .jitter = below(3) == 0 ? 0.125 : 0,
                         .input = static_cast<Storage>(below(4)),
                         .output = static_cast<Storage>(below(4)),
                         .is_in_place = below(2) == 0,
                         .solves_apart = below(2) == 0,
                         .reports = below(4) != 0,
                         .seed = random()};
    count -= accepts(c) ? 1 : 0;
    check(c);
  }
}

// Both back ends move such batches in runs that span several matrices.
TEST_P(CholeskyAccuracy, SmallDenseMatricesWithEveryOption) {
  if (GetParam().backend != CAULK_BACKEND_CPU && accepts({.n = 33})) GTEST_SKIP() << "has no such path";
  for (int64_t n = 1; n <= 9; ++n) {
    for (int bits = 0; bits < 128; bits += is_slow() ? 11 : 1) {
      const auto bit = [bits](int index) { return bits / (1 << index) % 2; };
      check({.dtype = bit(0) == 0 ? CAULK_F32 : CAULK_F64,
             .n = n,
             .batch = 67,
             .triangle = bit(1),
             .options = static_cast<caulk_cholesky_options>(bit(2) + 2 * bit(3)),
             .input = static_cast<Storage>(bit(4)),
             .output = static_cast<Storage>(bit(5)),
             .is_in_place = bit(6) == 1});
    }
  }
}

TEST_P(CholeskyAccuracy, TinyAndHugeEntries) {
  for (const int64_t n : {3, 40}) {
    for (const double scale : {0x1p-100, 0x1p+125}) {
      const CholeskyCase c{.n = n, .batch = 1, .options = CAULK_CHOLESKY_SYMMETRIZE};
      if (!accepts(c)) continue;
      CholeskyInputs inputs = draw_inputs(c);
      for (Number& entry : inputs.a[0].entries) entry *= scale;
      expect_solved(c, inputs, run(c, inputs), 0);
    }
  }
}

TEST_P(CholeskyAccuracy, TheDiagonalsImaginaryPartIsIgnored) {
  const CholeskyCase c{.dtype = CAULK_C64, .n = 35, .batch = 1, .right_sides = 1};
  if (!accepts(c)) GTEST_SKIP() << caulk_last_error();
  CholeskyInputs inputs = draw_inputs(c);
  for (int64_t i = 0; i < c.n; ++i) inputs.a[0](i, i).imag(3);
  expect_solved(c, inputs, run(c, inputs), 0);
}

struct PublishedMatrix {
  const char* file;
  int64_t n;
  int header_lines, first_index;  // header lines that do not begin with %
  bool is_complex;
  double log_determinant;
};

Dense read_matrix(const std::string& folder, const PublishedMatrix& published, caulk_dtype real_dtype) {
  std::ifstream file(folder + "/spd/" + published.file);
  EXPECT_TRUE(file.is_open()) << published.file;
  Dense a{published.n, published.n};
  int skipped = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('%') || skipped++ < published.header_lines) continue;
    int64_t i = 0;
    int64_t j = 0;
    double real = 0;
    double imaginary = 0;
    if (!(std::istringstream(line) >> i >> j >> real)) continue;
    if (published.is_complex) std::istringstream(line) >> i >> j >> real >> imaginary;
    const Number entry(rounded(real_dtype, real), rounded(real_dtype, imaginary));
    a(j - published.first_index, i - published.first_index) = std::conj(entry);
    a(i - published.first_index, j - published.first_index) = entry;
  }
  return a;
}

TEST_P(CholeskyAccuracy, PublishedMatricesGiveTheirLogDeterminants) {
  const char* folder = std::getenv("CAULK_TEST_DATA");
  if (folder == nullptr) GTEST_SKIP() << "needs CAULK_TEST_DATA";
  for (const PublishedMatrix& published : {PublishedMatrix{"LFAT5.mtx", 14, 1, 1, false, 73.532776},
                                           PublishedMatrix{"bcsstk01.tri", 48, 1, 1, false, 818.977530},
                                           PublishedMatrix{"bcsstk02.tri", 66, 1, 1, false, 499.468236},
                                           PublishedMatrix{"494_bus.mtx", 494, 1, 1, false, 1628.406033},
                                           PublishedMatrix{"mhd1280b.txt", 1280, 0, 0, true, -7960.333758}}) {
    for (const caulk_dtype dtype : kScalars) {
      const CholeskyCase c{.dtype = dtype, .n = published.n, .batch = 1};
      if (c.is_complex() != published.is_complex || !accepts(c) || (is_slow() && c.n > 100)) continue;
      SCOPED_TRACE(c);
      const CholeskyInputs inputs{.a = {read_matrix(folder, published, c.real_dtype())}};
      const CholeskyResults results = run(c, inputs);
      expect_solved(c, inputs, results, 0);
      EXPECT_NEAR(results.log_determinants[0], published.log_determinant,
                  c.real_dtype() == CAULK_F64 ? 1e-6 : 1e-5 * std::abs(published.log_determinant));
    }
  }
}

CAULK_TEST_ON(every_cholesky_variant, CholeskyAccuracy);

class CholeskyBatches : public CholeskyTest {
  void SetUp() override {
    CholeskyTest::SetUp();
    if (!IsSkipped() && is_slow()) GTEST_SKIP() << "too large for this device";
  }
};

TEST_P(CholeskyBatches, EveryOneOfTenThousandInDouble) {
  for (const int64_t n : {12, 34}) check({.dtype = CAULK_F64, .n = n, .batch = 10240});
}

TEST_P(CholeskyBatches, PastTheLimitsOfALaunch) {
  check({.n = 3, .batch = 65536, .right_sides = 1, .input = Storage::kPointers, .is_in_place = true});
  check({.n = 2, .batch = 262141});
  check({.n = 3, .batch = 1, .right_sides = 524281, .solves_apart = true});
}

// Only the ends are looked at. The CPU's matrices lie far apart, so that it touches little memory.
TEST_P(CholeskyBatches, PastThirtyOneBitsOfElements) {
  const int64_t n = is_real_gpu() && takes({.n = 64}) ? 64 : 4;
  const int64_t stride = is_real_gpu() ? n * n : int64_t{1} << 28;
  const int64_t batch = (int64_t{1} << 31) / stride + 2;
  const CholeskyCase one{.n = n, .batch = 1, .reports = false};
  const CholeskyInputs inputs = draw_inputs(one);
  const CholeskyRig rig(context(), variant(), one, inputs);
  const CholeskyPlan plan(context(), CholeskyCase{.n = n, .batch = batch}.desc(variant()));
  const Guarded workspace(context(), plan.info().workspace_bytes);
  const Buffer factors(context(), ((batch - 1) * stride + n * n) * 4);
  plan.factor({.batch = batch,
               .a = {rig.args.a.data, nullptr, 0, n, 1},
               .factor = {factors.data(), nullptr, stride, n, 1},
               .options = CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE,
               .workspace = workspace.data(),
               .workspace_bytes = workspace.bytes()});
  for (const int64_t index : {int64_t{0}, batch - 2, batch - 1}) {
    std::vector<float> entries(n * n);
    factors.read(std::as_writable_bytes(std::span(entries)), index * stride * 4);
    expect_solved(one, inputs, {.factors = {Dense{n, n, {entries.begin(), entries.end()}}}}, 0);
  }
}

CAULK_TEST_ON(every_cholesky_variant, CholeskyBatches);

}  // namespace
}  // namespace caulk::test

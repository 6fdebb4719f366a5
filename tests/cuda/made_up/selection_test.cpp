// Which variant a network gets on each kind of NVIDIA GPU, and that its launches suit that GPU.
#include <gtest/gtest.h>

#include <string>

#include "caulk/caulk.hpp"
#include "cuda/made_up/gpus.hpp"

namespace caulk::test {
namespace {

caulk_rnn_desc lstm(caulk_dtype dtype, int64_t hidden, int64_t batch, int64_t steps = 2) {
  return {.struct_size = sizeof(caulk_rnn_desc),
          .dtype = dtype,
          .mode = CAULK_RNN_TRAINING,
          .input_size = hidden,
          .hidden_size = hidden,
          .layers = 1,
          .max_steps = steps,
          .max_batch = batch};
}

std::string choice(MadeUpGpu gpu, const caulk_rnn_desc& desc) {
  return RnnPlan(Context(CAULK_BACKEND_CUDA, gpu), desc).info().variant;
}

TEST(MadeUpGpus, WithoutClustersTakeABlockAndThenTheGrid) {
  for (const MadeUpGpu gpu : {kA100, kA10, kL4}) {
    SCOPED_TRACE(kMadeUpGpus.at(gpu).name);
    for (const int64_t batch : {1, 32}) {
      for (const caulk_dtype dtype : {CAULK_F16, CAULK_BF16}) {
        EXPECT_EQ(choice(gpu, lstm(dtype, 128, batch)), "tensor_block");
        EXPECT_EQ(choice(gpu, lstm(dtype, 129, batch)), "tensor_grid");
        EXPECT_EQ(choice(gpu, lstm(dtype, 768, batch)), "tensor_grid");
      }
      EXPECT_EQ(choice(gpu, lstm(CAULK_F32, 64, batch)), "tensor_block");
      EXPECT_EQ(choice(gpu, lstm(CAULK_F32, 256, batch)), "tensor_grid");
    }
    EXPECT_EQ(choice(gpu, lstm(CAULK_F16, 128, 4096)), "tensor_block");
  }
}

TEST(MadeUpGpus, WithClustersTakeThemAsFarAsTheyHoldTheWeights) {
  for (const MadeUpGpu gpu : {kH100, kB200}) {
    SCOPED_TRACE(kMadeUpGpus.at(gpu).name);
    EXPECT_EQ(choice(gpu, lstm(CAULK_F16, 64, 8)), "tensor_block");
    EXPECT_EQ(choice(gpu, lstm(CAULK_F16, 512, 8)), "tensor_wide_cluster");
    EXPECT_EQ(choice(gpu, lstm(CAULK_F16, 512, 96)), "tensor_cluster");
    EXPECT_EQ(choice(gpu, lstm(CAULK_F16, 513, 8)), "tensor_grid");
    EXPECT_EQ(choice(gpu, lstm(CAULK_F32, 256, 512)), "tensor_wide_cluster");
    EXPECT_EQ(choice(gpu, lstm(CAULK_F32, 512, 1)), "tensor_wide_cluster");
    EXPECT_EQ(choice(gpu, lstm(CAULK_F32, 512, 32)), "tensor_grid");
  }
}

TEST(MadeUpGpus, OfHopperAloneTakeItsKernelsForLargeBatches) {
  EXPECT_EQ(choice(kH100, lstm(CAULK_F16, 128, 512, 100)), "tensor_block");
  EXPECT_EQ(choice(kH100, lstm(CAULK_F16, 256, 256, 100)), "tensor_tall_cluster");
  EXPECT_EQ(choice(kH100, lstm(CAULK_BF16, 256, 2048, 100)), "tensor_tiles");
  EXPECT_EQ(choice(kH100, lstm(CAULK_F16, 1024, 32, 100)), "tensor_grid");
  EXPECT_EQ(choice(kH100, lstm(CAULK_F16, 1024, 256, 100)), "tensor_tiles");
  EXPECT_EQ(choice(kH100, lstm(CAULK_F16, 4096, 128, 25)), "stepwise");
  EXPECT_EQ(choice(kB200, lstm(CAULK_F16, 512, 512, 100)), "tensor_cluster");
  caulk_rnn_desc desc = lstm(CAULK_F32, 384, 512, 100);
  EXPECT_NE(choice(kH100, desc), "tensor_tiles");
  desc.math = CAULK_MATH_ALLOW_TF32;
  EXPECT_EQ(choice(kH100, desc), "tensor_tiles");
}

TEST(MadeUpGpus, WithOnlySmallClustersFallBackOnTheGrid) {
  EXPECT_EQ(choice(kRtx5090, lstm(CAULK_F16, 256, 8)), "tensor_wide_cluster");
  EXPECT_EQ(choice(kRtx5090, lstm(CAULK_F32, 384, 8)), "tensor_grid");
}

TEST(MadeUpGpus, WithoutTensorKernelsTakeThePortableOnes) {
  EXPECT_EQ(choice(kT4, lstm(CAULK_F16, 64, 8)), "persistent");
  EXPECT_EQ(choice(kT4, lstm(CAULK_F32, 64, 4096)), "persistent");
  EXPECT_EQ(choice(kT4, lstm(CAULK_F32, 256, 8)), "fused_step");
  EXPECT_EQ(choice(kT4, lstm(CAULK_F32, 256, 4096)), "stepwise");
}

TEST(MadeUpGpus, GoAStepAtATimeWhereNothingElseServesOrPays) {
  EXPECT_EQ(choice(kL4, lstm(CAULK_F16, 1024, 8)), "stepwise");
  EXPECT_EQ(choice(kH100Slice, lstm(CAULK_F16, 600, 8)), "stepwise");
  EXPECT_EQ(choice(kH100, lstm(CAULK_F16, 4096, 8)), "stepwise");
  EXPECT_EQ(choice(kB200, lstm(CAULK_F16, 1024, 1024)), "stepwise");
  EXPECT_EQ(choice(kH100, lstm(CAULK_F64, 64, 8)), "stepwise");
}

TEST(MadeUpGpus, MergeAProjectionWhereThereAreStepsEnough) {
  caulk_rnn_desc desc = lstm(CAULK_F16, 1024, 32, 200);
  desc.projection_size = 512;
  for (const MadeUpGpu gpu : {kA100, kH100}) EXPECT_EQ(choice(gpu, desc), "tensor_grid");
  desc.max_steps = 2;
  EXPECT_EQ(choice(kH100, desc), "stepwise");
}

TEST(MadeUpGpus, NormaliseOnTheGridWhileEachCrewHasOneTile) {
  for (const MadeUpGpu gpu : {kA10, kH100}) {
    caulk_rnn_desc desc = lstm(CAULK_F16, 512, 32, 100);
    desc.norm = CAULK_RNN_NORM_SUM;
    EXPECT_EQ(choice(gpu, desc), "tensor_grid");
    desc.max_batch = 100;
    EXPECT_EQ(choice(gpu, desc), "stepwise");
  }
}

// Nothing touches the scratch.
void launch_chosen(const Context& context, caulk_rnn_desc desc) {
  const std::string variant = RnnPlan(context, desc).info().variant;
  const std::string candidate = variant + ":1";  // one algorithm is enough
  desc.variant = candidate.c_str();
  const Buffer scratch(context, search_bytes(context, desc));
  EXPECT_NO_THROW(static_cast<void>(search(context, desc, scratch.data(), scratch.bytes())))
      << context.device_name() << ", " << variant << ", " << desc.hidden_size << " by " << desc.max_batch;
}

int launches_of_a_forward(const Context& context, const caulk_rnn_desc& desc) {
  const RnnPlan plan(context, desc);
  const RnnFlatLayout flat(desc);
  const int64_t row = desc.hidden_size;
  const int64_t step = desc.max_batch * row;
  const Buffer weights(context, 2 * flat.elements());
  const Buffer x(context, 2 * desc.max_steps * step);
  const Buffer y(context, x.bytes());
  const Buffer workspace(context, plan.info().forward_workspace_bytes);
  const auto tensors = flat.weights(weights.data());
  const int before = made_up_driver.launches;
  plan.forward({.steps = desc.max_steps,
                .batch = desc.max_batch,
                .weights = tensors.data(),
                .x = {x.data(), step, row},
                .y = {y.data(), step, row},
                .workspace = workspace.data(),
                .workspace_bytes = workspace.bytes()});
  return made_up_driver.launches - before;
}

// Each diagonal of a wavefront is a launch, so it has more of them than its layers would have apart.
TEST(MadeUpGpus, RunLayersAtOnceWhereTheyHaveRoomAndTime) {
  const auto overlaps = [](MadeUpGpu gpu, int64_t hidden, int64_t batch, int64_t steps) {
    const Context context(CAULK_BACKEND_CUDA, gpu);
    caulk_rnn_desc desc = lstm(CAULK_F16, hidden, batch, steps);
    desc.mode = CAULK_RNN_INFERENCE;
    const int of_one = launches_of_a_forward(context, desc);
    desc.layers = 3;
    return launches_of_a_forward(context, desc) > 3 * of_one;
  };
  EXPECT_TRUE(overlaps(kH100, 256, 8, 1000));
  EXPECT_TRUE(overlaps(kA100, 256, 8, 1000));
  EXPECT_TRUE(overlaps(kT4, 64, 8, 1000));
  EXPECT_FALSE(overlaps(kH100, 256, 8, 10));
  EXPECT_FALSE(overlaps(kA100, 1024, 8, 200));
}

TEST(MadeUpGpus, AreGivenOnlyLaunchesThatFit) {
  for (std::size_t gpu = 0; gpu < kMadeUpGpus.size(); ++gpu) {
    const Context context(CAULK_BACKEND_CUDA, static_cast<int32_t>(gpu));
    for (const int64_t hidden : {60, 128, 380, 900, 2100}) {
      for (const int64_t batch : {1, 40, 700}) {
        for (const caulk_dtype dtype : {CAULK_F16, CAULK_F32}) {
          caulk_rnn_desc desc = lstm(dtype, hidden, batch);
          if (batch == 40) desc.direction = CAULK_RNN_BIDIRECTIONAL;
          launch_chosen(context, desc);
        }
      }
      caulk_rnn_desc deep = lstm(CAULK_F16, hidden, 9, 150);
      deep.layers = 5;
      launch_chosen(context, deep);
      deep.projection_size = hidden / 3;
      launch_chosen(context, deep);
    }
  }
}

}  // namespace
}  // namespace caulk::test

// What a call does in the caller's CUDA contexts, and what it says of a GPU that the build lacks.
#include <cuda.h>
#include <gmock/gmock.h>

#include <utility>

#include "caulk/caulk.hpp"
#include "cuda/made_up/gpus.hpp"

namespace caulk::test {
namespace {

constexpr caulk_rnn_desc kNetwork{.struct_size = sizeof(caulk_rnn_desc),
                                  .dtype = CAULK_F16,
                                  .input_size = 8,
                                  .hidden_size = 8,
                                  .layers = 1,
                                  .max_steps = 2,
                                  .max_batch = 1};

void plan_and_run_on(MadeUpGpu gpu) {
  const Context context(CAULK_BACKEND_CUDA, gpu);
  const Buffer scratch(context, search_bytes(context, kNetwork));
  static_cast<void>(search(context, kNetwork, scratch.data(), scratch.bytes()));
}

class MadeUpRuntime : public testing::Test {
  void SetUp() override { made_up_driver = {}; }
  void TearDown() override { made_up_driver = {}; }
};

TEST_F(MadeUpRuntime, MakesNoContextOnAnotherGpu) {
  plan_and_run_on(kH100);
  EXPECT_EQ(made_up_driver.current, nullptr);
  for (int gpu = 0; gpu < std::ssize(kMadeUpGpus); ++gpu)
    EXPECT_EQ(made_up_driver.primary_contexts.at(gpu).gpu, gpu == kH100 ? kH100 : kNoGpu);
}

TEST_F(MadeUpRuntime, WorksInTheCallersContextIfThatIsOnTheGpu) {
  MadeUpDriver::Context callers{kH100};
  made_up_driver.current = &callers;
  plan_and_run_on(kH100);
  EXPECT_EQ(made_up_driver.current, &callers);
  EXPECT_EQ(made_up_driver.of_last_launch, &callers);
  EXPECT_EQ(made_up_driver.primary_contexts[kH100].gpu, kNoGpu);
}

TEST_F(MadeUpRuntime, GivesBackAContextOnAnotherGpu) {
  MadeUpDriver::Context callers{kA100};
  made_up_driver.current = &callers;
  plan_and_run_on(kH100);
  EXPECT_EQ(made_up_driver.current, &callers);
  EXPECT_EQ(made_up_driver.of_last_launch, &made_up_driver.primary_contexts[kH100]);
  EXPECT_EQ(made_up_driver.primary_contexts[kA100].gpu, kNoGpu);
}

TEST_F(MadeUpRuntime, GivesAPartOfAGpuOnlyLaunchesThatFit) {
  if (CUDA_VERSION < 12040) GTEST_SKIP() << "green contexts came with CUDA 12.4";
  const Context context(CAULK_BACKEND_CUDA, kH100);
  for (const int multiprocessors : {2, 32, 72}) {
    MadeUpDriver::Context green{kH100, multiprocessors};
    for (const auto& [variant, hidden] : {std::pair{"tensor_wide_cluster:1", 512},
                                          {"tensor_cluster:1", 512},
                                          {"tensor_tall_cluster:1", 256},
                                          {"tensor_tiles:1", 1024},
                                          {"tensor_grid:1", 256},
                                          {"tensor_grid:1", 1024}}) {
      caulk_rnn_desc desc = kNetwork;
      desc.mode = CAULK_RNN_TRAINING;
      desc.hidden_size = hidden;
      desc.max_batch = 100;
      desc.variant = variant;
      const Buffer scratch(context, search_bytes(context, desc));
      EXPECT_NO_THROW(static_cast<void>(search(context, desc, scratch.data(), scratch.bytes(), &green)))
          << variant << " of " << hidden << " on " << multiprocessors;
    }
  }
}

TEST_F(MadeUpRuntime, PacksAllLayersOfASmallNetworkInOneLaunch) {
  for (const MadeUpGpu gpu : {kT4, kH100}) {
    const Context context(CAULK_BACKEND_CUDA, gpu);
    caulk_rnn_desc desc = kNetwork;
    desc.direction = CAULK_RNN_BIDIRECTIONAL;
    desc.input_size = desc.hidden_size = 32;
    desc.layers = 3;
    const RnnPlan plan(context, desc);
    const RnnFlatLayout layout(desc);
    const Buffer flat(context, 2 * layout.elements());
    const Buffer x(context, 1024);
    const Buffer y(context, 1024);
    const Buffer workspace(context, plan.info().forward_workspace_bytes);
    const auto weights = layout.weights(flat.data());
    caulk_rnn_forward_args args{.steps = 2,
                                .batch = 1,
                                .weights = weights.data(),
                                .x = {x.data(), 32, 32},
                                .y = {y.data(), 64, 64},
                                .workspace = workspace.data(),
                                .workspace_bytes = workspace.bytes()};
    // A layer takes a product for each direction, and a sweep.
    constexpr int kOfLayers = 3 * 3;
    made_up_driver.launches = 0;
    plan.forward(args);
    EXPECT_EQ(std::exchange(made_up_driver.launches, 0), 1 + kOfLayers);

    const RnnPreparedWeights prepared(context, plan, std::exchange(args.weights, nullptr));
    EXPECT_EQ(std::exchange(made_up_driver.launches, 0), 1);
    args.prepared = prepared.get();
    plan.forward(args);
    EXPECT_EQ(made_up_driver.launches, kOfLayers);
  }
}

TEST_F(MadeUpRuntime, RefusesAGpuThatTheBuildLacksWithTheOptionThatAddsIt) {
  made_up_driver.gpu_without_code = kA10;
  EXPECT_THAT([] { RnnPlan(Context(CAULK_BACKEND_CUDA, kA10), kNetwork); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("CAULK_CUDA_ARCHITECTURES=86")));
}

}  // namespace
}  // namespace caulk::test

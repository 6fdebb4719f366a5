// The flat weight layouts. Users store these buffers, so the offsets here must never change.
#include <numeric>

#include "support/numbers.hpp"
#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

using testing::ElementsAre;

// Per direction: matrices of 8 x 3 and 8 x 2 in the first layer, 8 x 4 and 8 x 2 in the second, and biases
// of 8.
const Scenario kLstm{.input = 3, .hidden = 2, .layers = 2, .direction = CAULK_RNN_BIDIRECTIONAL};

std::vector<int64_t> offsets(const Scenario& s, caulk_rnn_flat_layout layout, caulk_rnn_tensor tensor,
                             int64_t gate = 0) {
  std::vector<int64_t> all;
  all.reserve(s.entries());
  for (int entry = 0; entry < s.entries(); ++entry) {
    all.push_back(RnnFlatLayout(s.desc(nullptr))
                      .locate({entry / s.directions(), entry % s.directions(), tensor, gate}, layout)
                      .offset);
  }
  return all;
}

TEST(FlatLayout, NativeIsMatricesThenBiases) {
  EXPECT_EQ(RnnFlatLayout(kLstm.desc(nullptr)).elements(), 240);
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_NATIVE, CAULK_RNN_INPUT_MATRIX), ElementsAre(0, 40, 80, 128));
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_NATIVE, CAULK_RNN_RECURRENT_MATRIX),
              ElementsAre(24, 64, 112, 160));
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_NATIVE, CAULK_RNN_INPUT_BIAS), ElementsAre(176, 192, 208, 224));
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_JAX, CAULK_RNN_RECURRENT_BIAS, 3),
              ElementsAre(190, 206, 222, 238));
}

TEST(FlatLayout, PytorchsIsItsParametersInOrder) {
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_PYTORCH, CAULK_RNN_INPUT_MATRIX), ElementsAre(0, 56, 112, 176));
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_PYTORCH, CAULK_RNN_INPUT_BIAS), ElementsAre(40, 96, 160, 224));
}

TEST(FlatLayout, MiopensPairsDirectionsAndSwapsGates) {
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_MIOPEN, CAULK_RNN_INPUT_MATRIX), ElementsAre(0, 24, 80, 112));
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_MIOPEN, CAULK_RNN_RECURRENT_MATRIX),
              ElementsAre(48, 64, 144, 160));
  EXPECT_THAT(offsets(kLstm, CAULK_RNN_FLAT_MIOPEN, CAULK_RNN_INPUT_BIAS, 3),
              ElementsAre(180, 188, 212, 220));
  const Scenario gru{.cell = CAULK_RNN_GRU, .input = 3, .hidden = 2};
  for (const auto& [gate, offset] : {std::pair(0, 6), std::pair(1, 0), std::pair(2, 12)}) {
    EXPECT_THAT(offsets(gru, CAULK_RNN_FLAT_MIOPEN, CAULK_RNN_INPUT_MATRIX, gate), ElementsAre(offset));
  }
}

TEST(FlatLayout, AProjectionFollowsItsMatricesAndSkippedInputHasNone) {
  const Scenario s{.input = 3, .hidden = 3, .projection = 2, .layers = 2, .skips_input = true};
  EXPECT_THAT(offsets(s, CAULK_RNN_FLAT_NATIVE, CAULK_RNN_PROJECTION_MATRIX), ElementsAre(24, 78));
  EXPECT_THAT(offsets(s, CAULK_RNN_FLAT_PYTORCH, CAULK_RNN_PROJECTION_MATRIX), ElementsAre(48, 126));
  const RnnFlatLayout layout(s.desc(nullptr));
  EXPECT_THAT(layout.locate({0, 0, CAULK_RNN_INPUT_MATRIX, 1}), testing::Field(&caulk_rnn_extent::rows, 0));
  EXPECT_THAT(layout.locate({1, 0, CAULK_RNN_INPUT_MATRIX, 1}), testing::FieldsAre(36, 3, 2));
  EXPECT_THAT(layout.locate({1, 0, CAULK_RNN_PROJECTION_MATRIX, 0}), testing::FieldsAre(78, 2, 3));
}

TEST(FlatLayout, BadPiecesAreNamed) {
  const auto locate = [](const Scenario& s, caulk_rnn_flat_layout layout, const caulk_rnn_piece& piece) {
    const caulk_rnn_desc desc = s.desc(nullptr);
    caulk_rnn_extent extent{};
    return caulk_rnn_flat_locate(&desc, layout, &piece, &extent);
  };
  EXPECT_TRUE(refused(locate(kLstm, 0, {2, 0, 0, 0}), CAULK_INVALID_ARGUMENT, "layer is 2"));
  EXPECT_TRUE(refused(locate({}, 0, {0, 1, 0, 0}), CAULK_INVALID_ARGUMENT, "direction is 1"));
  EXPECT_TRUE(refused(locate({}, 0, {0, 0, 5, 0}), CAULK_INVALID_ARGUMENT, "tensor is 5"));
  EXPECT_TRUE(refused(locate({.cell = CAULK_RNN_GRU}, 0, {0, 0, 0, 3}), CAULK_INVALID_ARGUMENT, "gate is 3"));
  EXPECT_TRUE(refused(locate({}, 3, {}), CAULK_INVALID_ARGUMENT, "layout is 3"));
  EXPECT_TRUE(
      refused(locate({.projection = 2}, CAULK_RNN_FLAT_MIOPEN, {}), CAULK_UNSUPPORTED, "no projection"));
}

class FlatBuffers : public RnnTest {};

TEST_P(FlatBuffers, WeightsConvertedThroughEveryLayoutRunAsTheyWere) {
  for (const caulk_rnn_cell cell : kCells) {
    const Scenario s{.cell = cell, .layers = 3, .direction = CAULK_RNN_BIDIRECTIONAL};
    const Inputs inputs = draw_inputs(s);
    Values parameters;
    for (const Tensors& entry : inputs.weights) {
      for (const Values& tensor : entry) parameters.insert(parameters.end(), tensor.begin(), tensor.end());
    }
    const RnnFlatLayout layout(s.desc(nullptr));
    ASSERT_EQ(layout.elements(), std::ssize(parameters));
    const Guarded pytorch(context(), CAULK_F32, parameters);
    const Guarded miopen(context(), pytorch.bytes());
    const Guarded native(context(), pytorch.bytes());
    layout.convert(context(), CAULK_RNN_FLAT_PYTORCH, pytorch.data(), CAULK_RNN_FLAT_MIOPEN, miopen.data(),
                   miopen.bytes());
    layout.convert(context(), CAULK_RNN_FLAT_MIOPEN, miopen.data(), CAULK_RNN_FLAT_NATIVE, native.data(),
                   native.bytes());
    miopen.check_guards();
    native.check_guards();

    Rig rig(context(), nullptr, s, inputs);
    const Results separate = rig.run();
    std::ranges::copy(layout.weights(pytorch.data(), CAULK_RNN_FLAT_PYTORCH), rig.weights.begin());
    EXPECT_EQ(rig.run(), separate);
    const Guarded gradients(context(), native.bytes());
    std::ranges::copy(layout.weights(native.data()), rig.weights.begin());
    std::ranges::copy(layout.weight_gradients(gradients.data()), rig.gradients.begin());
    EXPECT_EQ(rig.run().at("dx"), separate.at("dx"));
    const Values flat = gradients.values(CAULK_F32);
    const Values& last = separate.at(gradient_name(5, kRecurrentBias));
    EXPECT_TRUE(std::equal(last.rbegin(), last.rend(), flat.rbegin()));
  }
}

TEST_P(FlatBuffers, BadConversionsWriteNothing) {
  const caulk_rnn_desc desc = kLstm.desc(nullptr);
  const Guarded from(context(), CAULK_F32, Values(240));
  const Guarded to(context(), 960);
  const auto convert = [&](const void* source, int64_t bytes) {
    return caulk_rnn_flat_convert(context().get(), &desc, CAULK_RNN_FLAT_NATIVE, source,
                                  CAULK_RNN_FLAT_MIOPEN, to.data(), bytes, nullptr);
  };
  EXPECT_TRUE(refused(convert(from.data(), 959), CAULK_INSUFFICIENT_MEMORY, "the weights take 960"));
  EXPECT_TRUE(refused(convert(to.data() + 4, 960), CAULK_INVALID_ARGUMENT, "to overlaps from"));
  EXPECT_TRUE(refused(convert(nullptr, 960), CAULK_INVALID_ARGUMENT, "from is null"));
  EXPECT_EQ(to.contents(), Bytes(960, kUnwritten));
  caulk_rnn_weights one{};
  EXPECT_TRUE(refused(caulk_rnn_flat_weights(&desc, CAULK_RNN_FLAT_MIOPEN, from.data(), &one, 4),
                      CAULK_UNSUPPORTED, "converted"));
  EXPECT_TRUE(refused(caulk_rnn_flat_weights(&desc, CAULK_RNN_FLAT_NATIVE, from.data(), &one, 1),
                      CAULK_INVALID_ARGUMENT, "count is 1"));
}

CAULK_TEST_ON(every_device, FlatBuffers);

}  // namespace
}  // namespace caulk::test

#include "gpu/nvidia/rnn/tall/forward.cuh"

namespace caulk::gpu::nvidia::tall {
namespace {

template <Precision kPrecision, CellKind kKind, int kUnits, int kBlocks, int kRows, int kRegisterSlices>
Team team_of(double microseconds) {
  using Thread = TallTeam<kPrecision, kKind, kUnits, kBlocks, kRows, kRegisterSlices>;
  return {{kUnits, kBlocks, kRows, kRegisterSlices},
          microseconds,
          kernel_of<Params, tall_sweep<Thread>>(Thread::kThreads, sizeof(typename Thread::Shared), kBlocks)};
}

template <Precision kP, CellKind kC>
std::vector<Team> all_teams() {
  return {team_of<kP, kC, 128, 2, 16, 2>(0.99), team_of<kP, kC, 128, 2, 32, 2>(1.67),
          team_of<kP, kC, 256, 8, 24, 4>(1.08), team_of<kP, kC, 256, 8, 40, 4>(1.44),
          team_of<kP, kC, 384, 8, 16, 1>(1.67), team_of<kP, kC, 384, 8, 32, 1>(2.21),
          team_of<kP, kC, 384, 8, 40, 1>(2.64), team_of<kP, kC, 512, 16, 24, 4>(1.69),
          team_of<kP, kC, 512, 16, 40, 3>(2.3)};
}

}  // namespace

std::vector<Team> teams(Precision precision, CellKind cell) {
  const bool is_lstm = cell == CellKind::kLstm;
  if (precision == Precision::kHalf)
    return is_lstm ? all_teams<Precision::kHalf, CellKind::kLstm>()
                   : all_teams<Precision::kHalf, CellKind::kGru>();
  return is_lstm ? all_teams<Precision::kBFloat16, CellKind::kLstm>()
                 : all_teams<Precision::kBFloat16, CellKind::kGru>();
}

}  // namespace caulk::gpu::nvidia::tall

// A vendor runtime with two simulated devices: waves of 32 run from the first thread, and of 64 from the
// last.
#include "gpu/vendor/runtime.hpp"

#include <cstring>
#include <new>
#include <string>
#include <utility>

#include "block.hpp"

namespace caulk::gpu::vendor {
namespace {

constexpr std::align_val_t kAlignment{256};
thread_local int current_device = 0;

int wave_size_of(int device) { return device == 0 ? 32 : 64; }

}  // namespace

caulk_backend backend() { return CAULK_BACKEND_CUDA; }

Status count_devices(int32_t* count) {
  *count = 2;
  return {};
}

// Few multiprocessors, so that modest sizes already make kernels stride over their work. The second device
// has enough for a wavefront.
Status query_facts(int device, DeviceFacts* facts) {
  *facts = {.name = "simulated wave" + std::to_string(wave_size_of(device)),
            .multiprocessors = device == 0 ? 1 : 4,
            .wave_size = wave_size_of(device),
            .max_shared_bytes = device == 0 ? 98304U : 65536U,
            .target = device == 0 ? "gfx1201" : "gfx942",
            .has_wide_tensor_cores = device == 0};
  return {};
}

Status enter(int device, std::intptr_t* previous) {
  *previous = std::exchange(current_device, device);
  return {};
}

void leave(std::intptr_t previous) { current_device = static_cast<int>(previous); }

Status allocate(int64_t bytes, void** memory) {
  *memory = ::operator new(static_cast<std::size_t>(bytes), kAlignment, std::nothrow);
  return *memory != nullptr ? Status{}
                            : fail(CAULK_INSUFFICIENT_MEMORY, "the simulated device is out of memory");
}

void release(void* memory) { ::operator delete(memory, kAlignment); }

Status copy(void* to, const void* from, int64_t bytes, caulk_stream /*stream*/) {
  std::memcpy(to, from, static_cast<std::size_t>(bytes));
  return {};
}

Status wait(caulk_stream /*stream*/) { return {}; }

Status load(const KernelEntry& /*kernel*/) { return {}; }

Status launch(const KernelEntry& kernel, Grid grid, caulk_stream /*stream*/, const void* params) {
  if (grid.x < 1 || grid.x > 0x7FFFFFFF || std::min(grid.y, grid.z) < 1 ||
      std::max(grid.y, grid.z) > 0xFFFF || kernel.threads > 1024) {
    return fail(CAULK_DEVICE_ERROR, "no device launches ", grid.x, " x ", grid.y, " x ", grid.z,
                " blocks of ", kernel.threads);
  }
  sim::gridDim = {static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
                  static_cast<unsigned>(grid.z)};
  sim::blockDim = {static_cast<unsigned>(kernel.threads), 1};
  const sim::BlockLaunch block{.body = reinterpret_cast<sim::ThreadBody>(const_cast<void*>(kernel.function)),
                               .params = params,
                               .threads = kernel.threads,
                               .shared_bytes = kernel.shared_bytes,
                               .wave_size = wave_size_of(current_device),
                               .starts_from_last_thread = current_device == 1};
  const int64_t blocks = grid.x * grid.y * grid.z;
  for (int64_t turn = 0; turn < blocks; ++turn) {
    const int64_t index = block.starts_from_last_thread ? blocks - 1 - turn : turn;
    sim::blockIdx = {static_cast<unsigned>(index % grid.x), static_cast<unsigned>(index / grid.x % grid.y),
                     static_cast<unsigned>(index / grid.x / grid.y)};
    if (!sim::run_block(block)) return fail(CAULK_DEVICE_ERROR, "threads of block ", index, " wait for ever");
  }
  return {};
}

}  // namespace caulk::gpu::vendor

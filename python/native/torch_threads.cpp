#include <dlfcn.h>

#include "threads.hpp"

namespace caulk::python {
namespace {

// From torch/csrc/stable/c/shim.h.
using RangeFunction = void (*)(std::int64_t begin, std::int64_t end, void* context);
using TorchParallelFor = std::int32_t (*)(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                          RangeFunction function, void* context);

struct Tasks {
  caulk_task task;
  void* work;

  static void run(std::int64_t begin, std::int64_t end, void* context) {
    const Tasks& tasks = *static_cast<const Tasks*>(context);
    for (std::int64_t index = begin; index < end; ++index) tasks.task(tasks.work, index);
  }
};

// PyTorch's function fails only where a task throws, and none does.
void parallel_for(void* torch_function, std::int64_t count, caulk_task task, void* work) {
  Tasks tasks{task, work};
  reinterpret_cast<TorchParallelFor>(torch_function)(0, count, 1, Tasks::run, &tasks);
}

}  // namespace

Threads torch_threads(std::int64_t count) {
  static void* const function = [] {
    void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);  // It stays open.
    return library != nullptr ? dlsym(library, "torch_parallel_for") : nullptr;
  }();
  return {count, function != nullptr ? parallel_for : nullptr, function};
}

}  // namespace caulk::python

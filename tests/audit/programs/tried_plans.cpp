// Makes the given number of plans, far apart and never used again, from a function named as XLA's is.
#include <string>

// NOLINTBEGIN(readability-identifier-naming): other people's names
extern "C" int cudnnCreateTensorDescriptor(void** tensor);
extern "C" int cudnnSetTensor4dDescriptor(void* tensor);

namespace stream_executor::gpu {

struct BlasLt {
  void GetOrCreateMatmulPlanWithAlgorithm() { cudnnCreateTensorDescriptor(&plan); }
  void* plan = nullptr;
};

}  // namespace stream_executor::gpu
// NOLINTEND(readability-identifier-naming)

int main(int /*count*/, char** words) {
  stream_executor::gpu::BlasLt cache;
  for (int left = std::stoi(words[1]); left > 0; --left) {
    cache.GetOrCreateMatmulPlanWithAlgorithm();
    for (int call = 0; call < 1000; ++call) cudnnSetTensor4dDescriptor(nullptr);
  }
}

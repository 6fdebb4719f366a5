// A leak in an inlined C++ function, reached from two places that have the same stack pointer.
extern "C" int cudnnCreateTensorDescriptor(void** tensor);  // NOLINT(readability-identifier-naming)
extern "C" int cudnnDestroyTensorDescriptor(void* tensor);  // NOLINT(readability-identifier-naming)

namespace shapes {

[[gnu::always_inline]] inline void* describe(int) {
  void* tensor = nullptr;
  cudnnCreateTensorDescriptor(&tensor);
  return tensor;
}

[[gnu::noinline]] void* plan(int rank) { return describe(rank); }

}  // namespace shapes

int main(int count, char**) {
  for (int step = 0; step < 100; ++step) {
    cudnnDestroyTensorDescriptor(shapes::plan(count));
    shapes::plan(count);  // the leak
  }
}

// Leaks after an exception has left a watched call.
#include <exception>

extern "C" int cudnnCreateTensorDescriptor(void** tensor);  // NOLINT(readability-identifier-naming)
extern "C" int cudnnRNNBackwardData_v8(void (*inside)());   // NOLINT(readability-identifier-naming)

int main() try {
  return cudnnRNNBackwardData_v8([] { throw std::exception(); });
} catch (const std::exception&) {
  void* tensor = nullptr;
  for (int step = 0; step < 100; ++step) cudnnCreateTensorDescriptor(&tensor);
  return 0;
}

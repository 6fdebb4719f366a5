// Makes four calls in each of the given number of steps, and prints its peak resident kilobytes.
#include <stdio.h>
#include <stdlib.h>

// NOLINTBEGIN(readability-identifier-naming): the vendor's names
int cudnnCreateTensorDescriptor(void** tensor);
int cudnnSetTensor4dDescriptor(void* tensor);
int cudnnDestroyTensorDescriptor(void* tensor);
// NOLINTEND(readability-identifier-naming)

int main(int count, char** words) {
  static void* cache[1000];
  for (long step = strtol(words[1], NULL, 10); step > 0; --step) {
    void** entry = &cache[step % 1000];
    cudnnDestroyTensorDescriptor(*entry);
    cudnnCreateTensorDescriptor(entry);
    cudnnSetTensor4dDescriptor(*entry);
    cudnnSetTensor4dDescriptor(cache[0]);
  }
  FILE* status = fopen("/proc/self/status", "r");
  for (char line[256]; status != NULL && fgets(line, sizeof line, status) != NULL;) {
    char kilobytes[32];
    if (sscanf(line, "VmHWM: %31s", kilobytes) == 1) puts(kilobytes);
  }
}

// Leaks one descriptor in two. It is built in every way that a call can be linked.
#include <stddef.h>

// NOLINTBEGIN(readability-identifier-naming): the vendor's names
int cudnnCreateTensorDescriptor(void** tensor);
int cudnnDestroyTensorDescriptor(void* tensor);
// NOLINTEND(readability-identifier-naming)

#ifdef BY_ADDRESS
static int (*volatile create)(void**) = cudnnCreateTensorDescriptor;
#define CREATE create
#else
#define CREATE cudnnCreateTensorDescriptor
#endif

// In a plugin too, this runs before anything is looked up in it.
__attribute__((constructor)) static void leak_at_load(void) {
  for (int i = 0; i < 200; ++i) {
    void* tensor = NULL;
    CREATE(&tensor);
    if (i % 2 == 0) cudnnDestroyTensorDescriptor(tensor);
  }
}

int main(void) { return 0; }

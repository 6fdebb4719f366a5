// Leaks from one line, under 4,096 different stacks.
int cudnnCreateTensorDescriptor(void** tensor);  // NOLINT(readability-identifier-naming): the vendor's name

static void descend(int depth) {  // NOLINT(misc-no-recursion)
  void* tensor;
  if (depth == 0) {
    cudnnCreateTensorDescriptor(&tensor);
    return;
  }
  descend(depth - 1);
  descend(depth - 1);
}

int main(void) {
  descend(12);
  return 0;
}

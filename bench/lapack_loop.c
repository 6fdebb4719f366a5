/* A plain loop over OpenBLAS's Cholesky, for bench/cholesky.py to call: a loop in Python would cost more than
 * it. */
#include <stdint.h>

/* NOLINTBEGIN(readability-identifier-naming): LAPACK's names */
void spotrf_(const char* triangle, const int* n, void* a, const int* pitch, int* info);
void dpotrf_(const char* triangle, const int* n, void* a, const int* pitch, int* info);
/* NOLINTEND(readability-identifier-naming) */
void openblas_set_num_threads(int threads);

/* Dense and in place. Returns the number that failed. */
int factor_each(char* matrices, int n, int64_t batch, int element_bytes, char triangle) {
  int failures = 0;
  openblas_set_num_threads(1);
  for (int64_t i = 0; i < batch; ++i) {
    int info = 0;
    (element_bytes == 4 ? spotrf_ : dpotrf_)(&triangle, &n, matrices + i * n * n * element_bytes, &n, &info);
    failures += info != 0;
  }
  return failures;
}

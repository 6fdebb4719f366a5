// As much thread-local data as an allocator like jemalloc has, of the kind that must lie beside the
// program's.
__attribute__((tls_model("initial-exec"))) static __thread char cache[3000];

__attribute__((visibility("default"))) char* cache_of_thread(void) { return cache; }

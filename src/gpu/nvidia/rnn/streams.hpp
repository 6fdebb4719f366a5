// A plan is made for the whole GPU, but a stream of a green context has only a part.
#pragma once

#include "gpu/portable/device.hpp"

namespace caulk::gpu::nvidia {

inline int multiprocessors_of(const GpuDevice& device, caulk_stream stream) {
  return vendor::count_multiprocessors(stream).value_or(device.facts().multiprocessors);
}

// For a kernel that is loaded, and whose cluster the whole GPU holds.
inline bool holds_a_cluster(const GpuDevice& device, const KernelEntry& kernel, caulk_stream stream) {
  if (kernel.cluster_blocks == 1 || multiprocessors_of(device, stream) >= device.facts().multiprocessors)
    return true;
  int clusters = 0;
  return vendor::count_resident_clusters(kernel, stream, &clusters).ok() && clusters > 0;
}

}  // namespace caulk::gpu::nvidia

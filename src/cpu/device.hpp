#pragma once

#include <cstdint>
#include <memory>

#include "base/device.hpp"
#include "cpu/threads.hpp"

namespace caulk::cpu {

Status count_devices(std::int32_t* count);
Status open_device(const caulk_context_desc& desc, std::shared_ptr<const Device>* device);

// Of a device that open_device made.
const Threads& threads_of(const Device& device);

}  // namespace caulk::cpu

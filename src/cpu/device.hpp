#pragma once

#include <cstdint>
#include <memory>

#include "base/device.hpp"

namespace caulk::cpu {

Status count_devices(std::int32_t* count);
Status open_device(std::int32_t index, std::shared_ptr<const Device>* device);

}  // namespace caulk::cpu

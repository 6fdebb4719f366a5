// `caulk info`: what this build can do on this machine.
#pragma once

namespace caulk::command {

void print_info(bool as_json);

}  // namespace caulk::command

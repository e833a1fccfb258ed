#include "runtime/process/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <system_error>

#include "runtime/error.h"
#include "runtime/fd.h"

namespace corral::detail {

std::filesystem::path log_of_rank(const std::filesystem::path& folder, int rank) {
  return folder / ("rank-" + std::to_string(rank) + ".log");
}

void send_output_to(const std::filesystem::path& log) {
  const Fd file(::open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) {
    throw MachineFault("cannot write " + log.string() + ": " +
                       std::generic_category().message(errno));
  }
  std::cout.flush();
  std::fflush(stdout);
  ::dup2(file.get(), STDOUT_FILENO);
  ::dup2(file.get(), STDERR_FILENO);
}

}  // namespace corral::detail

#include "model/log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "model/machine.h"

namespace stand_in {

void note(const char* kind, const std::string& what) {
  const std::string line = text(kind, ' ', ::getsid(0), ' ', ::getpid(), ' ',
                                program_invocation_short_name, ' ', what, '\n');
  // One write to a file in append mode, so that the lines of several processes never mix.
  const int file =
      ::open((machine_file() + ".log").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (::write(file, line.data(), line.size()) < 0) std::perror("stand-in: cannot write its log");
  ::close(file);
}

void report(const char* kind, const std::string& what) {
  note(kind, what);
  std::fprintf(stderr, "stand-in: %s: %s\n", kind, what.c_str());
}

int not_played(const char* function, int status) {
  report("GAP", text(function, " is not played"));
  return status;
}

}  // namespace stand_in

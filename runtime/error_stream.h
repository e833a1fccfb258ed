#pragma once

#include <string_view>

/// Writes to stderr without ever waiting for it. A terminal that Ctrl-S has frozen, or a pipe that
/// nobody reads, must not hold up a thread that others depend on. Any thread may call these.

namespace corral::detail {

/// Queues the text, which another thread writes in order. While over 1 MiB waits, further text is
/// left out, and a line says so later.
void queue_for_stderr(std::string_view text);

/// Whether any text is still waiting.
bool stderr_is_behind();

/// Waits until all text is written, or until stderr has taken none for two seconds.
void flush_stderr_queue();

}  // namespace corral::detail

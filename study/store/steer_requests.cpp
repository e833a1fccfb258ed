#include "study/store/steer_requests.h"

#include <fstream>
#include <random>
#include <thread>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/error_stream.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/interrupt.h"
#include "study/spec/setting.h"
#include "study/store/driver_lock.h"
#include "study/store/reading.h"

namespace corral {
namespace {

namespace fs = std::filesystem;
using namespace detail;

constexpr const char* kSteerFolder = ".steer";
constexpr const char* kRequest = ".request";

fs::path reply_to(fs::path request) { return request.replace_extension(".reply"); }

/// The file appears whole. Returns false, with errno set, if it cannot be written.
bool post(const fs::path& file, const Value& value) {
  const fs::path draft = fs::path(file).replace_extension(".draft");
  return (std::ofstream(draft) << to_json(value)).flush() &&
         std::rename(draft.c_str(), file.c_str()) == 0;
}

Value request_of(const SteerOptions& options) {
  Value::List added;
  for (const Config& config : options.add) added.emplace_back(config.entries());
  Value::Map request{{"set", list_of(options.overrides)}, {"add", added}};
  if (options.devices) request["devices"] = *options.devices;
  return request;
}

std::vector<std::string> changes_in(const Config& reply) {
  if (!reply.contains("error")) return reply.get<std::vector<std::string>>("changes");
  const std::string message = reply.get<std::string>("error") + "\nNothing has been changed.";
  if (reply.get<bool>("infeasible")) throw Infeasible(message);
  throw InvalidInput(message);
}

}  // namespace

std::vector<std::string> steer(const fs::path& folder, const SteerOptions& options) {
  require_study(folder);
  if (!DriverLock::is_held(folder)) {
    throw InvalidInput(
        fmt::format("the study is not running; to carry it on with changes, give them to: corral "
                    "resume {}",
                    shell_word(folder)));
  }
  // Names sort by time, so that requests are taken in order.
  const fs::path request =
      folder / kSteerFolder /
      fmt::format("{:.0f}-{}{}", wall_time() * 1e6, std::random_device()(), kRequest);
  const Interrupt interrupt;
  std::error_code ignored;
  TimePoint say_at = deadline_after(Seconds(5));
  for (bool has_driver = true; has_driver && Interrupt::count() == 0;
       std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    has_driver = DriverLock::is_held(folder);
    const bool is_posted = fs::exists(request, ignored);
    if (const std::optional<std::string> reply = try_read_file(reply_to(request))) {
      fs::remove(reply_to(request), ignored);
      return changes_in(object_in(from_json(*reply)));
    }
    if (Clock::now() > say_at) {
      queue_for_stderr(
          "corral: the study's driver has not answered yet. It may be starting, or suspended\n");
      say_at = kNever;
    }
    // A driver that has just begun makes the folder, and drops what it finds there.
    if (has_driver && !is_posted && !post(request, request_of(options)) && errno != ENOENT) {
      throw InvalidInput(fmt::format("cannot write to {}, which steering needs: {}",
                                     folder.string(), std::generic_category().message(errno)));
    }
  }
  fs::remove(request, ignored);
  if (Interrupt::count() > 0) throw Interrupted("interrupted before the study's driver answered");
  throw InvalidInput(fmt::format(
      "the study ended before its driver answered; give the changes to: corral resume {}",
      shell_word(folder)));
}

namespace detail {

SteerRequests::SteerRequests(const fs::path& study) : folder_(study / kSteerFolder) {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);  // They were meant for an earlier run.
  fs::create_directory(folder_, ignored);
}

/// The folder stays if it has a reply that is yet to be read.
SteerRequests::~SteerRequests() {
  std::error_code ignored;
  fs::remove(folder_, ignored);
}

std::optional<SteerOptions> SteerRequests::take() {
  in_hand_.clear();
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    std::error_code ignored;
    const bool is_request = file->path().extension() == kRequest && file->is_regular_file(ignored);
    if (is_request && (in_hand_.empty() || file->path() < in_hand_)) in_hand_ = file->path();
  }
  if (error == std::errc::no_such_file_or_directory) fs::create_directory(folder_, error);
  if (in_hand_.empty()) return std::nullopt;
  const Config request =
      object_in(from_json(read_input_file(in_hand_, "request", kMaxStudyFileBytes)));
  SteerOptions options{.overrides = request.get<std::vector<std::string>>("set")};
  if (request.contains("devices")) options.devices = request.get<std::string>("devices");
  for (const Value& config : request.get<std::vector<Value>>("add"))
    options.add.push_back(object_in(config));
  return options;
}

void SteerRequests::accept(const std::vector<std::string>& changes) {
  reply(Value::Map{{"changes", list_of(changes)}});
}

void SteerRequests::refuse(const std::exception& error) {
  reply(Value::Map{{"error", error.what()},
                   {"infeasible", dynamic_cast<const Infeasible*>(&error) != nullptr}});
}

/// The reply comes first, since a sender that finds neither file posts its request again. For the
/// same reason, a reply that cannot be written throws.
void SteerRequests::reply(const Value& value) {
  if (!post(reply_to(in_hand_), value)) throw_errno("cannot answer 'corral steer'");
  std::error_code ignored;
  fs::remove(in_hand_, ignored);
}

}  // namespace detail
}  // namespace corral

#include "actors/protocol/messages.h"

#include "corral/actor_errors.h"
#include "runtime/error.h"

namespace corral::detail {

answer::Refused refusal_for_current_exception() {
  using Kind = answer::Refused::Kind;
  try {
    throw;
  } catch (const InvalidInput& error) {
    return {Kind::invalid_input, error.what()};
  } catch (const Infeasible& error) {
    return {Kind::infeasible, error.what()};
  } catch (const ObjectLost& error) {
    return {Kind::lost, error.what()};
  } catch (const MachineFault& error) {
    return {Kind::machine, error.what()};
  } catch (const std::exception& error) {
    return {Kind::error, error.what()};
  }
}

void rethrow(const answer::Refused& refused) {
  using Kind = answer::Refused::Kind;
  if (refused.kind == Kind::invalid_input) throw InvalidInput(refused.message);
  if (refused.kind == Kind::infeasible) throw Infeasible(refused.message);
  if (refused.kind == Kind::lost) throw ObjectLost(refused.message);
  if (refused.kind == Kind::machine) throw MachineFault(refused.message);
  throw Error(refused.message);
}

}  // namespace corral::detail

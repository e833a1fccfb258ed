#include <string>
#include <utility>
#include <vector>

#include "actors/protocol/agent_messages.h"
#include "actors/protocol/messages.h"
#include "runtime/files.h"
#include "scheduler/topology/probe.h"
#include "study/kinds/command/command_host.h"
#include "support/fixtures.h"
#include "trainers/report_service.h"
#include "trainers/trial_host.h"

/// A message's shape is the tree of its fields' types, without their names. So the shape changes
/// when a field, an alternative or an enumerator is added or removed, or when a field changes type.

namespace corral::test {
namespace {

using namespace detail;

template <class T, template <class...> class Template>
constexpr bool kIsA = false;

template <template <class...> class Template, class... Args>
constexpr bool kIsA<Template<Args...>, Template> = true;

/// The compiler prints a value that has no enumerator as a cast, such as "(Phase)9".
template <auto Value>
bool is_enumerator() {
  const std::string_view signature = __PRETTY_FUNCTION__;
  return signature.find("= (") == std::string_view::npos;
}

template <class Enum, std::size_t... Values>
int count_enumerators(std::index_sequence<Values...> /*values*/) {
  return (int{is_enumerator<static_cast<Enum>(Values)>()} + ...);
}

template <class T>
std::string shape_of();

template <class Tuple>
std::string shapes_in(const std::string& separator) {
  std::string text;
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    ((text +=
      (I == 0 ? "" : separator) + shape_of<std::remove_cvref_t<std::tuple_element_t<I, Tuple>>>()),
     ...);
  }(std::make_index_sequence<std::tuple_size_v<Tuple>>());
  return text;
}

template <class T>
std::string shape_of() {
  if constexpr (std::is_void_v<T>) {
    return "nil";
  } else if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else if constexpr (std::is_integral_v<T>) {
    return (std::is_signed_v<T> ? "i" : "u") + std::to_string(8 * sizeof(T));
  } else if constexpr (std::is_floating_point_v<T>) {
    return "float";
  } else if constexpr (std::is_enum_v<T>) {
    return "enum" + std::to_string(count_enumerators<T>(std::make_index_sequence<32>()));
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::filesystem::path>) {
    return "text";
  } else if constexpr (kIsA<T, std::chrono::duration>) {
    return shape_of<typename T::rep>() + "/" + std::to_string(T::period::den) + "s";
  } else if constexpr (std::is_same_v<T, Value>) {
    return "value";  // It contains itself, so it has a line of its own.
  } else if constexpr (std::is_same_v<T, Config>) {
    return shape_of<Value::Map>();
  } else if constexpr (std::is_same_v<T, Ref>) {
    return "ref";
  } else if constexpr (kIsA<T, Handle>) {
    return "handle";
  } else if constexpr (kIsA<T, std::optional>) {
    return shape_of<typename T::value_type>() + "?";
  } else if constexpr (kIsA<T, std::variant>) {
    return "(" + shapes_in<typename Codec<T>::Parts>(" | ") + ")";
  } else if constexpr (Container<T>) {
    return "[" + shape_of<typename T::value_type>() + "]";
  } else {
    return "{" + shapes_in<typename Codec<T>::Parts>(" ") + "}";
  }
}

template <class T, class... Params, auto... Methods>
std::string shape_of_actor(Actor<T(Params...), Methods...> /*interface*/) {
  return (shape_of<std::tuple<Params...>>() + ... +
          ("\n  " + shape_of<typename SignatureOf<Methods>::Arguments>() + " -> " +
           shape_of<typename SignatureOf<Methods>::Result>()));
}

std::string shapes_of_all_messages() {
  const std::vector<std::pair<std::string, std::string>> shapes{
      {"value", shape_of<Value::Variant>()},
      {"launcher setup", shape_of<LauncherSetup>()},
      {"to launcher", shape_of<ToLauncher>()},
      {"from launcher", shape_of<FromLauncher>()},
      {"rank arguments", shape_of<RankArguments>()},
      {"to head", shape_of<Request>()},
      {"from head", shape_of<FromHead>()},
      {"to callee", shape_of<ToCallee>()},
      {"from callee", shape_of<ReplyFrame>()},
      {"invitation", shape_of<Invitation>()},
      {"introduction", shape_of<Introduction>()},
      {"to agent", shape_of<ToAgent>()},
      {"from agent", shape_of<FromAgent>()},
      {"from monitor", shape_of<UsageSample>()},
      {"report service", shape_of_actor(ReportService::interface())},
      {"trial host", shape_of_actor(TrialHost::interface())},
      {"command host", shape_of_actor(CommandHost::interface())}};
  std::string text;
  for (const auto& [name, shape] : shapes) text.append(name).append(": ").append(shape) += '\n';
  return text;
}

TEST(Protocol, MessagesHaveTheShapesThatWereRecordedForThisVersion) {
  const std::string name = std::to_string(kProtocolVersion) + ".txt";
  const std::string shapes = shapes_of_all_messages();
  const std::string recorded =
      try_read_file(source_file("tests/actors/protocols/" + name)).value_or("");
  EXPECT_EQ(shapes, recorded)
      << "If a message has changed, raise kProtocolVersion. Then record the new version's shapes "
         "in tests/actors/protocols/, and leave those of a released version as they are:\n"
      << shapes;
}

enum class Trio : std::uint8_t { first, second, third };

TEST(Protocol, AShapeShowsNestedFieldsAlternativesAndEnumerators) {
  struct Sample {
    std::optional<int> number;
    std::vector<std::variant<Trio, std::string>> items;
  };
  EXPECT_EQ(shape_of<Sample>(), "{i32? [(enum3 | text)]}");
}

}  // namespace
}  // namespace corral::test

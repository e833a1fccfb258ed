#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "corral/actor.h"
#include "corral/detail/reply.h"

/// Turns a class's `interface()` into what callers and ranks need.

namespace corral::detail {

template <class R, class... Params>
struct Signature {
  using Result = std::remove_cvref_t<R>;
  using Arguments = std::tuple<std::remove_cvref_t<Params>...>;
  static constexpr bool kDeferred = false;

  static_assert(((!std::is_lvalue_reference_v<Params> ||
                  std::is_const_v<std::remove_reference_t<Params>>) &&
                 ...),
                "an actor gets copies of its arguments, so it cannot take a non-const reference");
};

template <class R, class... Params>
struct Signature<void, Reply<R>, Params...> : Signature<R, Params...> {
  static constexpr bool kDeferred = true;
};

template <class T, class R, class... Params, bool NoExcept>
Signature<R, Params...> signature_of(R (T::*)(Params...) noexcept(NoExcept));
template <class T, class R, class... Params, bool NoExcept>
Signature<R, Params...> signature_of(R (T::*)(Params...) const noexcept(NoExcept));

template <auto Method>
using SignatureOf = decltype(signature_of(Method));

template <auto Value>
struct Constant {};

/// Appends T's name and, the first time, those of the types inside it.
template <class T>
void describe_type(std::string& text) {
  const std::string name = std::string("<") + typeid(T).name() + ">";
  [[maybe_unused]] const bool seen = text.find(name) != std::string::npos;
  text += name;
  if constexpr (requires { typename Codec<T>::Parts; }) {
    using Parts = Codec<T>::Parts;
    if (seen) return;
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (describe_type<std::remove_cvref_t<std::tuple_element_t<I, Parts>>>(text), ...);
    }(std::make_index_sequence<std::tuple_size_v<Parts>>());
  }
}

template <auto Method>
void describe_method(std::string_view name, std::string& text) {
  using Result = SignatureOf<Method>::Result;
  text.append(" ").append(name);
  describe_type<std::conditional_t<std::is_void_v<Result>, std::tuple<>, Result>>(text);
  describe_type<typename SignatureOf<Method>::Arguments>(text);
}

/// Writes `args` as the tuple type `Arguments`, converting each as a direct call would.
template <class... Params, class... Args>
void write_arguments(Writer& writer, std::type_identity<std::tuple<Params...>> /*types*/,
                     const Args&... args) {
  static_assert(sizeof...(Params) == sizeof...(Args),
                "wrong number of arguments for this actor's method or constructor");
  static_assert((std::is_convertible_v<const Args&, Params> && ...) ||
                    !(std::is_copy_constructible_v<Params> && ...),
                "an argument does not convert to its parameter; to pass an Object<T>, declare the "
                "parameter as one");
  writer.write_array<Params...>(args...);
}

using Invoker = void (*)(void* actor, const Reader& arguments,
                         const std::shared_ptr<Responder>& responder);

template <class T, auto Method>
void invoke(void* actor, const Reader& arguments, const std::shared_ptr<Responder>& responder) {
  using Called = SignatureOf<Method>;
  using Result = Called::Result;
  std::apply(
      [&]<class... Args>(Args&&... args) {
        T& self = *static_cast<T*>(actor);
        if constexpr (Called::kDeferred) {
          (self.*Method)(Reply<Result>(responder), std::forward<Args>(args)...);
        } else if constexpr (std::is_void_v<Result>) {
          (self.*Method)(std::forward<Args>(args)...);
          responder->succeed([](Writer& writer) { writer.nil(); });
        } else {
          Reply<Result>(responder).send((self.*Method)(std::forward<Args>(args)...));
        }
      },
      arguments.read<typename Called::Arguments>());
}

template <class T, class... Params, auto... Methods>
struct Table<Actor<T(Params...), Methods...>> {
  using Arguments = Signature<void, Params...>::Arguments;

  static constexpr auto kInterface = T::interface();
  static constexpr std::string_view kName = kInterface.name_;
  static constexpr auto kMethodNames = kInterface.method_names_;
  static constexpr std::array<Invoker, sizeof...(Methods)> kInvokers{&invoke<T, Methods>...};

  template <auto Method>
  static constexpr std::uint32_t index_of() {
    constexpr std::array<bool, sizeof...(Methods)> matches{
        std::is_same_v<Constant<Method>, Constant<Methods>>...};
    static_assert(std::ranges::count(matches, true) > 0,
                  "this method is not in the actor's interface(); add it there");
    return static_cast<std::uint32_t>(std::ranges::find(matches, true) - matches.begin());
  }

  /// Differs between two programs whose constructor or methods differ in name, order or types.
  static std::string signature() {
    std::string text = std::string(kName) + " ";
    describe_type<Arguments>(text);
    (describe_method<Methods>(kMethodNames[index_of<Methods>()], text), ...);
    return text;
  }
};

template <class T>
using TableOf = Table<decltype(T::interface())>;

/// What a rank needs in order to be a T.
struct ActorType {
  std::string signature;
  std::function<std::shared_ptr<void>(const Reader& arguments)> create;
  std::span<const Invoker> methods;
};

/// By name.
using ActorTypes = std::map<std::string, ActorType>;

/// `bound` go to the constructor ahead of the spawner's arguments.
template <class T, class... Bound>
ActorType make_actor_type(Bound... bound) {
  const auto create = [bound...](const Reader& arguments) -> std::shared_ptr<void> {
    return std::apply(
        [&]<class... Args>(Args&&... args) {
          return std::make_shared<T>(bound..., std::forward<Args>(args)...);
        },
        arguments.read<typename TableOf<T>::Arguments>());
  };
  return {TableOf<T>::signature(), create, TableOf<T>::kInvokers};
}

}  // namespace corral::detail

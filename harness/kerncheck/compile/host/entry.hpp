// Follows the user's file. It converts a case's arguments to whatever types the launcher's parameters have.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <vector>

namespace at {
class Tensor;
class TensorBase;
}  // namespace at
struct AtenTensorOpaque;  // what torch's C interface calls an at::Tensor

namespace kerncheck_entry {

// These three are mirrored in host/library.py.
enum Form : long { pointer_, stream_, integer_, large_integer_, real_, bytes_ };
struct Value {
  long form;
  long bits;    // an address or an integer
  double real;  // a number, and afterwards what the launcher got; or the size of the bytes
  void* tensor;  // its TensorImpl, which is all that an at::Tensor holds
};
struct Report {
  long outcome;  // 0 returned, 1 threw, 2 an argument does not fit, 3 ended the process, 4 was stopped
  long number;   // the returned status, or the value that does not fit
  char type[512];
  char text[2048];  // also a returned value that may stand for a failure
  long count;  // of the tensors that it returned
  void* const* tensors;
};

template <class T>
constexpr bool is_tensor = std::is_same<T, at::Tensor>::value || std::is_same<T, at::TensorBase>::value;
template <class T, class = void>
constexpr bool is_stable_tensor = false;  // torch::stable::Tensor, whose namespace differs between releases
template <class T>
constexpr bool is_stable_tensor<T, std::void_t<decltype(std::declval<T>().get()), decltype(std::declval<T>().dim())>> =
    std::is_same<decltype(std::declval<T>().get()), AtenTensorOpaque*>::value;
template <class T>
constexpr bool is_optional = false;
template <class T>
constexpr bool is_optional<std::optional<T>> = true;

struct Misfit {
  Value* value;
  const char* type;
  const char* why;
};

template <class T>
T as(Value& value) {
  auto misfit = [&](const char* why) { return Misfit{&value, typeid(T).name(), why}; };
  const bool is_address = value.form == pointer_ || value.form == stream_;
  if (value.form == bytes_) {
    if constexpr (std::is_class<T>::value && std::is_trivially_copyable<T>::value) {
      if (value.real == sizeof(T)) return *reinterpret_cast<T*>(value.bits);
    }
    throw misfit("is a tensor map");
  }
  const bool is_null = value.form == pointer_ && !value.bits && !value.tensor;
  if constexpr (is_optional<T>) {
    return is_null ? T() : T(as<typename T::value_type>(value));
  } else if constexpr (is_tensor<T>) {
    if (!is_null && !value.tensor) throw misfit("is not a whole tensor or null");
    return is_null ? T() : *reinterpret_cast<const T*>(&value.tensor);
  } else if constexpr (is_stable_tensor<T>) {
    if (!is_null && !value.tensor) throw misfit("is not a whole tensor or null");
    if (is_null) return T();
    decltype(std::declval<T>().get()) handle = nullptr;
    aoti_torch_new_tensor_handle(reinterpret_cast<decltype(handle)>(&value.tensor), &handle);
    return T(handle);
  } else if constexpr (std::is_pointer<T>::value) {
    constexpr bool is_stream = std::is_same<T, cudaStream_t>::value;
    if (!is_address) throw misfit(is_stream ? "is not `stream` or null" : "is not a tensor or null");
    if (value.form == stream_ && !is_stream && !std::is_same<T, void*>::value) throw misfit("is a stream");
    if (value.form == pointer_ && is_stream && value.bits) throw misfit("is a tensor");
    return reinterpret_cast<T>(value.bits);
  } else if constexpr (std::is_enum<T>::value) {
    return static_cast<T>(as<typename std::underlying_type<T>::type>(value));
  } else if constexpr (std::is_integral<T>::value) {
    if (is_address && sizeof(T) == sizeof(void*) && std::is_unsigned<T>::value) return T(value.bits);  // CUdeviceptr
    if (is_address) throw misfit("is not a number");
    if (value.form == real_) throw misfit("is not a whole number of 64 bits");
    const __int128 whole = value.form == integer_ ? __int128(value.bits) : __int128((unsigned long)value.bits);
    using Limits = std::numeric_limits<T>;
    if (whole < __int128((Limits::min)()) || whole > __int128((Limits::max)())) throw misfit("is outside its range");
    return T(whole);
  } else if constexpr (std::is_constructible<T, double>::value && !std::is_aggregate<T>::value) {
    if (is_address) throw misfit("is not a number");
    const T made = T(value.real);
    if constexpr (std::is_constructible<double, T>::value) value.real = static_cast<double>(made);
    return made;
  } else {
    throw misfit("is no such value: write {struct: {member: value}} or {cxx: expression}");
  }
}

template <class T>
using Plain = typename std::remove_cv<typename std::remove_reference<T>::type>::type;

// Becomes a parameter of any type, or a reference to one, which `make` gets a null pointer to.
template <class Make>
struct Argument {
  Make make;
  std::shared_ptr<void> kept;

  template <class T>
  operator T&() {
    auto made = std::make_shared<Plain<T>>(make(static_cast<Plain<T>*>(nullptr)));
    kept = made;
    return *made;
  }

  // Keeps a std::optional from making its value of this, which would tie with the conversion above.
  template <class T, class = typename std::enable_if<std::is_scalar<T>::value>::type>
  explicit operator T() = delete;
};

template <class Make>
Argument<Make> argument(Make make) {
  return {make, nullptr};
}

inline auto leaf(Value& value) {
  return argument([&value](auto* type) { return as<Plain<decltype(*type)>>(value); });
}

template <class Fill>
auto object(Fill fill) {
  return argument([fill](auto* type) {
    Plain<decltype(*type)> made{};
    fill(made);
    return made;
  });
}

// The type of a member, without `__restrict__`.
template <class T>
struct Unrestricted { using type = T; };
template <class T>
struct Unrestricted<T* __restrict__> { using type = T*; };
template <class T>
using Member = typename Unrestricted<Plain<T>>::type;

template <class T>
constexpr bool has_room(unsigned long count) {
  return !std::is_pointer<Plain<T>>::value && (!std::is_array<Plain<T>>::value || count <= std::extent<Plain<T>>::value);
}

// Picks one of several overloads.
template <class Function>
struct Overload;
template <class... A>
struct Overload<void(A...)> {
  template <class R>
  static auto of(R (*function)(A...)) { return function; }
};

// The tensors that the last call returned, until Python has taken them.
static std::vector<void*> returned;
static std::vector<std::shared_ptr<void>> owners;

template <class T, class = void>
constexpr bool is_tuple = false;
template <class T>
constexpr bool is_tuple<T, std::void_t<decltype(std::tuple_size<T>::value)>> = true;
template <class T>
constexpr bool is_vector = false;
template <class T>
constexpr bool is_vector<std::vector<T>> = true;

template <class T>
void collect(const T& result) {
  if constexpr (is_tensor<T>) {
    owners.push_back(std::make_shared<T>(result));
    returned.push_back(result.defined() ? result.unsafeGetTensorImpl() : nullptr);
  } else if constexpr (is_stable_tensor<T>) {
    owners.push_back(std::make_shared<T>(result));
    returned.push_back(result.defined() ? *reinterpret_cast<void**>(result.get()) : nullptr);
  } else if constexpr (is_optional<T>) {
    collect(result.value_or(typename T::value_type()));
  } else if constexpr (is_vector<T>) {
    for (const auto& each : result) collect(each);
  } else if constexpr (is_tuple<T>) {
    std::apply([](const auto&... each) { (collect(each), ...); }, result);
  }
}

extern "C" __attribute__((visibility("default"))) void kerncheck_release() {
  returned.clear();
  owners.clear();
}

template <class Call>
void run(Value* values, Report* report, Call call) {
  try {
    using Result = decltype(call());
    if constexpr (std::is_same<Result, cudaError_t>::value) {
      report->number = call();
    } else if constexpr (std::is_void<Result>::value) {
      call();
    } else if constexpr (std::is_same<Result, bool>::value) {
      std::snprintf(report->text, sizeof report->text, "%s", call() ? "" : "false");
    } else if constexpr (std::is_integral<Result>::value || std::is_enum<Result>::value) {
      if (long long code = static_cast<long long>(call())) std::snprintf(report->text, sizeof report->text, "%lld", code);
    } else {
      collect(call());
      report->count = returned.size();
      report->tensors = returned.data();
    }
  } catch (const Misfit& misfit) {
    report->outcome = 2;
    report->number = misfit.value - values;
    std::snprintf(report->type, sizeof report->type, "%s", misfit.type);
    std::snprintf(report->text, sizeof report->text, "%s", misfit.why);
  } catch (const std::exception& error) {
    report->outcome = 1;
    std::snprintf(report->type, sizeof report->type, "%s", typeid(error).name());
    std::snprintf(report->text, sizeof report->text, "%s", error.what());
  } catch (const char* text) {
    report->outcome = 1;
    std::snprintf(report->text, sizeof report->text, "%s", text);
  } catch (...) {
    report->outcome = 1;
  }
}

}  // namespace kerncheck_entry

#include "safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <opmux/sdk/dims.hpp>
#include <opmux/value.hpp>

#include "support/words.hpp"

namespace opmux::arrays {
namespace {

using Json = nlohmann::json;
using sdk::require;
using std::int64_t;
using std::size_t;

constexpr size_t kPrefix = sizeof(std::uint64_t);
/// Enough for about 100,000 arrays.
constexpr size_t kLongestHeader = size_t{16} << 20U;

struct Entry {
  std::string name;
  std::string code;
  Ints shape;
  int64_t begin = 0;
  int64_t end = 0;
};

Ints counts_in(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  require(entry.contains(key) && entry[key].is_array() &&
              std::all_of(entry[key].begin(), entry[key].end(), is_count),
          "its ", key, " must be a list of whole numbers, none negative");
  return entry[key].get<Ints>();
}

Entry entry_of(const std::string& name, const Json& entry, int64_t available) {
  require(entry.contains("dtype") && entry["dtype"].is_string(), "it has no dtype");
  const Ints offsets = counts_in(entry, "data_offsets");
  require(offsets.size() == 2 && offsets[0] <= offsets[1],
          "its data_offsets must be a start and an end");
  require(offsets[1] <= available, "it is truncated: it ends at byte ", offsets[1],
          " of the data, which has ", available);
  return {name, entry["dtype"].get<std::string>(), counts_in(entry, "shape"), offsets[0],
          offsets[1]};
}

/// `data_start` is where the elements of all arrays begin in the file.
Tensor tensor_of(const Entry& entry, const InputFile& file, int64_t data_start) {
  constexpr size_t kLongestQuote = 32;
  const auto* dtype = std::ranges::find(kDTypes, entry.code,
                                        [](DType one) { return dtype_info(one).safetensors_code; });
  require(dtype != kDTypes.end() && !entry.code.empty(), "its dtype ",
          entry.code.substr(0, kLongestQuote), " is not supported; convert it to one of ",
          kEveryDType);
  require(std::ssize(entry.shape) <= sdk::kMaxRank, "it has more than ", sdk::kMaxRank, " dims");
  int64_t needed = item_size(*dtype);
  for (const int64_t size : entry.shape)
    require(!__builtin_mul_overflow(needed, size, &needed), "its shape ", entry.shape,
            " is too large: its size overflows");
  require(needed == entry.end - entry.begin, "its shape ", entry.shape, " needs ", needed,
          " bytes, and it has ", entry.end - entry.begin);
  Tensor tensor = Tensor::empty(entry.shape, *dtype, OutKind::Static);
  char* const elements = static_cast<char*>(tensor.data());
  file.read(data_start + entry.begin, elements, needed);
  if (*dtype == DType::Bool)
    std::replace_if(elements, elements + needed, [](char value) { return value != 0; }, 1);
  return tensor;
}

template <class Read>
auto naming(const std::string& name, const Read& read) try {
  return read();
} catch (const std::invalid_argument& reason) {
  sdk::fail("the array '", name, "': ", reason.what());
}

std::vector<Entry> entries_of(std::string_view header, int64_t available) {
  const Json parsed = Json::parse(header, nullptr, false);
  require(parsed.is_object(), "its header is damaged: it is no JSON object");
  std::vector<Entry> entries;
  for (auto item = parsed.begin(); item != parsed.end(); ++item) {
    if (item.key() == "__metadata__") continue;
    entries.push_back(naming(item.key(), [&] { return entry_of(item.key(), *item, available); }));
  }
  std::ranges::stable_sort(entries, {},
                           [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  // Arrays that shared bytes could make a small file ask for any amount of memory.
  for (size_t i = 1; i < entries.size(); ++i)
    require(entries[i].begin >= entries[i - 1].end, "the arrays '", entries[i - 1].name, "' and '",
            entries[i].name, "' overlap");
  return entries;
}

}  // namespace

bool looks_like_safetensors(std::string_view bytes) {
  return bytes.size() > kPrefix && bytes[kPrefix] == '{';
}

std::vector<NamedArray> read_safetensors(const InputFile& file,
                                         const std::optional<std::string>& only) {
  std::uint64_t length = 0;
  file.read(0, &length, kPrefix);
  require(length <= kLongestHeader, "its header claims ", length, " bytes, and the limit is ",
          kLongestHeader);
  const auto data_start = static_cast<int64_t>(kPrefix + length);
  require(data_start <= file.size(), "it is truncated within its header");
  const std::string header = file.read(kPrefix, static_cast<int64_t>(length));
  std::vector<NamedArray> arrays;
  std::vector<std::string> names;
  for (const Entry& entry : entries_of(header, file.size() - data_start)) {
    names.push_back(entry.name);
    if (only && entry.name != *only) continue;
    arrays.push_back(
        {entry.name, naming(entry.name, [&] { return tensor_of(entry, file, data_start); })});
  }
  if (only && arrays.empty()) sdk::fail("it has no array '", *only, "', but: ", join(names));
  return arrays;
}

std::string encode_safetensors(const std::vector<NamedArray>& arrays) {
  // The widest first, which keeps every array aligned without gaps, as readers want.
  std::vector<NamedArray> ordered = arrays;
  std::ranges::stable_sort(ordered, std::greater<>(),
                           [](const NamedArray& array) { return item_size(array.tensor.dtype()); });
  Json entries = Json::object();
  int64_t size = 0;
  for (const auto& [name, tensor] : ordered) {
    const std::string_view code = dtype_info(tensor.dtype()).safetensors_code;
    require(!code.empty(), "the format has no ", tensor.dtype(), "; use .npz");
    const int64_t begin = std::exchange(size, size + (tensor.numel() * item_size(tensor.dtype())));
    entries[name] = {{"dtype", code},
                     {"shape", Ints(tensor.sizes().begin(), tensor.sizes().end())},
                     {"data_offsets", {begin, size}}};
  }
  std::string header = entries.dump();
  header.resize((header.size() + kPrefix - 1) / kPrefix * kPrefix, ' ');
  const std::uint64_t length = header.size();
  std::string bytes(kPrefix + length + static_cast<size_t>(size), '\0');
  std::memcpy(bytes.data(), &length, kPrefix);
  char* next = std::ranges::copy(header, bytes.data() + kPrefix).out;
  for (const auto& [name, tensor] : ordered) {
    Tensor::borrow(next, tensor.sizes(), tensor.dtype()).copy_from(tensor);
    next += tensor.numel() * item_size(tensor.dtype());
  }
  return bytes;
}

}  // namespace opmux::arrays

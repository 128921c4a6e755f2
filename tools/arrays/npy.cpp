#include "npy.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <memory>
#include <opmux/sdk/dims.hpp>
#include <optional>

namespace opmux::arrays {
namespace {

using sdk::Dims;
using sdk::require;
using sdk::text;
using std::int64_t;
using std::size_t;

static_assert(std::endian::native == std::endian::little);
constexpr std::string_view kMagic = "\x93NUMPY";

DType dtype_of(std::string_view descr) {
  std::string_view code = descr;
  if (!code.empty() && std::string_view("<>|=").find(code[0]) != std::string_view::npos)
    code.remove_prefix(1);
  require(!code.starts_with('O'), "it holds pickled Python objects, not numbers");
  for (const DType dtype : kDTypes) {
    if (!code.empty() && code == dtype_info(dtype).numpy_code) return dtype;
  }
  // This is how the ml_dtypes package saves bfloat16.
  if (descr == "<V2") return DType::BFloat16;
  // The ml_dtypes package saves most of its 8-bit floats as "<V1", and one as "<f1".
  require(code != "V1" && code != "f1",
          "it holds float8 or other 8-bit values, and does not say which kind; save them as "
          "float32, or in a .safetensors file");
  constexpr size_t kLongestQuote = 32;
  const std::string name = code == "u2" || code == "u4" || code == "u8"
                               ? text("uint", 8 * (code[1] - '0'))
                               : text("'", descr.substr(0, kLongestQuote), "'");
  sdk::fail("its dtype ", name, " is not supported; convert it with astype to one of ", kAllTypes);
}

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Dims> shape;
};

/// Reads the Python dict literal that is the header.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view source) : rest_(source) {}

  Header parse() {
    Header header;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        require(!accept("["), "it is a structured array; save one of its fields");
        header.descr = quoted();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!*header.fortran_order) expect("False");
      } else {
        require(key == "shape", "its header has an unknown key");
        header.shape = shape();
      }
      accept(",");
    }
    return header;
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    require(accept(token), "its header is damaged: '", token, "' is missing");
  }

  std::string_view quoted() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t end = rest_.find(quote);
    require(end != std::string_view::npos, "its header is damaged: a quote is not closed");
    const std::string_view content = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return content;
  }

  Dims shape() {
    Dims sizes;
    expect("(");
    while (!accept(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      require(error == std::errc() && size >= 0,
              "its header is damaged: a size is negative, too large or no number");
      rest_ = std::string_view(end, rest_.end());
      sizes.push_back(size);
      accept("L");  // Python 2's long integers
      accept(",");
    }
    return sizes;
  }

  std::string_view rest_;
};

/// Checks that there are enough bytes for the shape, and returns its strides.
Dims strides_for(IntList shape, bool fortran_order, DType dtype, int64_t available) {
  Dims strides = shape;
  int64_t extent = item_size(dtype);
  for (int64_t i = 0; i < shape.size(); ++i) {
    const int64_t dim = fortran_order ? i : shape.size() - 1 - i;
    strides[dim] = extent / item_size(dtype);
    require(!__builtin_mul_overflow(extent, std::max<int64_t>(shape[dim], 1), &extent),
            "its shape ", shape, " is too large: its size overflows");
  }
  require(shape.contains(0) || extent <= available, "it is truncated: the shape ", shape, " needs ",
          extent, " bytes, and there are ", available);
  return strides;
}

}  // namespace

bool looks_like_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor decode_npy(std::string bytes) {
  require(looks_like_npy(bytes), "it is not a NumPy array");
  const auto byte = [&](size_t at) -> size_t {
    require(at < bytes.size(), "it is truncated within its header");
    return static_cast<unsigned char>(bytes[at]);
  };
  const size_t version = byte(kMagic.size());
  require(version >= 1 && version <= 3, "its format version is ", version,
          ", and opmux reads 1 to 3");
  size_t start = kMagic.size() + 2;
  size_t length = 0;
  for (size_t i = 0; i < (version == 1 ? 2U : 4U); ++i) length |= byte(start++) << (8 * i);
  byte(start + length - 1);

  const auto owner = std::make_shared<std::string>(std::move(bytes));
  const auto [descr, fortran_order, shape] =
      HeaderParser(std::string_view(*owner).substr(start, length)).parse();
  if (!descr || !fortran_order || !shape)
    sdk::fail("its header lacks descr, fortran_order or shape");
  const DType dtype = dtype_of(*descr);
  char* const data = owner->data() + start + length;
  const Dims strides =
      strides_for(*shape, *fortran_order, dtype, owner->data() + owner->size() - data);
  char* const end = data + (sdk::product(*shape) * item_size(dtype));
  if (descr->starts_with('>')) {
    const int64_t width = item_size(real_dtype(dtype));
    for (char* part = data; part < end; part += width) std::reverse(part, part + width);
  }
  if (dtype == DType::Bool) std::replace_if(data, end, [](char value) { return value != 0; }, 1);
  return Tensor::borrow(data, *shape, dtype, strides, owner);
}

std::string encode_npy(const Tensor& tensor) {
  const DType dtype =
      dtype_info(tensor.dtype()).numpy_code.empty() ? DType::Float32 : tensor.dtype();
  std::string shape;
  for (const int64_t size : tensor.sizes()) shape += text(size, ", ");
  std::string header =
      text("{'descr': '", item_size(dtype) == 1 ? '|' : '<', dtype_info(dtype).numpy_code,
           "', 'fortran_order': False, 'shape': (", shape, "), }");
  constexpr size_t kAlignment = 64;
  const size_t prefix = kMagic.size() + 4;
  header.append(kAlignment - 1 - ((prefix + header.size()) % kAlignment), ' ').append("\n");
  std::string bytes = text(kMagic, '\1', '\0', static_cast<char>(header.size() % 256),
                           static_cast<char>(header.size() / 256), header);
  const size_t start = bytes.size();
  bytes.resize(start + static_cast<size_t>(tensor.numel() * item_size(dtype)));
  Tensor::borrow(bytes.data() + start, tensor.sizes(), dtype).copy_from(tensor);
  return bytes;
}

}  // namespace opmux::arrays
